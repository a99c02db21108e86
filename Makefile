# Each target installs what it lacks: see ci/setup.

.PHONY: bench build test lint dist

bench: build ## the ten-second tour
	bin/weftbench

build:
	ci/setup build
	go build -o bin/weftbench ./bench/weftbench

test: ## every stage of ci/test, or those in STAGES
	ci/setup test
	ci/test $(STAGES)

lint:
	ci/setup lint
	ci/lint

dist: ## a release archive under dist/
	ci/dist

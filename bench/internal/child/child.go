// Package child runs helper processes that cannot outlive this one.
package child

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"time"
)

// grace is how long a child has to tidy up once it has been told to end.
const grace = 3 * time.Second

// A Process is a child that answers in lines, and ends when its standard input does.
type Process struct {
	cmd    *exec.Cmd
	input  io.WriteCloser
	output *bufio.Reader
	errors strings.Builder
}

// Self returns a command that runs this program again.
func Self(args ...string) (*exec.Cmd, error) {
	path, err := os.Executable()
	return exec.Command(path, args...), err
}

// Start starts cmd, whose standard error is kept for the error of ReadLine.
func Start(cmd *exec.Cmd) (*Process, error) {
	p := &Process{cmd: cmd}
	cmd.Stderr, cmd.WaitDelay = &p.errors, grace
	output, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	p.output = bufio.NewReader(output)
	if p.input, err = cmd.StdinPipe(); err != nil {
		return nil, err
	}
	return p, cmd.Start()
}

// WriteLine gives the child a line. If it has ended, the next ReadLine says why.
func (p *Process) WriteLine(line string) { _, _ = io.WriteString(p.input, line+"\n") }

// ReadLine returns the child's next line. After an error the child has been stopped.
func (p *Process) ReadLine(ctx context.Context) (string, error) {
	defer context.AfterFunc(ctx, func() { _ = p.cmd.Process.Signal(os.Interrupt) })()
	line, err := p.output.ReadString('\n')
	if err == nil {
		return strings.TrimSpace(line), nil
	}
	p.Stop()
	if ctx.Err() != nil {
		return "", context.Cause(ctx)
	}
	if said, _, _ := strings.Cut(strings.TrimSpace(p.errors.String()), "\n"); said != "" {
		return "", errors.New(strings.TrimPrefix(said, "weftbench: "))
	}
	return "", fmt.Errorf("the child process ended without an answer: %v", p.cmd.ProcessState)
}

// Stop ends the child and waits for it. It is idempotent.
func (p *Process) Stop() {
	_ = p.input.Close()
	defer time.AfterFunc(grace, func() { _ = p.cmd.Process.Kill() }).Stop()
	_ = p.cmd.Wait()
}

// Lifeline is for the child: its context ends when the parent stops it or dies.
// The process exits soon after, whatever it is doing.
func Lifeline(ctx context.Context) context.Context {
	ctx, _ = Lines(ctx)
	return ctx
}

// Lines is Lifeline for a child that also takes its parent's lines. The parent awaits the answer to each.
func Lines(ctx context.Context) (context.Context, <-chan string) {
	ctx, cancel := context.WithCancel(ctx)
	lines := make(chan string, 1)
	go func() {
		for input := bufio.NewScanner(os.Stdin); input.Scan(); {
			select {
			case lines <- input.Text():
			default:
			}
		}
		cancel()
		time.Sleep(grace)
		os.Exit(1)
	}()
	return ctx, lines
}

package report

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
)

// progressWidth keeps the progress line on one row of the narrowest usual terminal.
const progressWidth = 79

// A Console writes results to one stream, and notes and progress to another.
type Console struct {
	// JSON makes Record write, and Printf silent.
	JSON bool

	out, notes io.Writer
	terminal   bool
	drawn      bool
	err        error
}

// NewConsole returns a console that draws progress only if notes is a terminal.
func NewConsole(out io.Writer, notes *os.File) *Console {
	info, err := notes.Stat()
	return &Console{out: out, notes: notes, terminal: err == nil && info.Mode()&os.ModeCharDevice != 0}
}

// Progress shows what is being measured, until the next output. It is not redrawn
// meanwhile, which would disturb the measurement.
func (c *Console) Progress(done, total int, what string) {
	if c.terminal {
		_, _ = fmt.Fprintf(c.notes, "\r\x1b[K%.*s", progressWidth, fmt.Sprintf("[%d/%d] %s", done+1, total, Plain(what)))
		c.drawn = true
	}
}

func (c *Console) erase() {
	if c.drawn {
		_, _ = io.WriteString(c.notes, "\r\x1b[K")
		c.drawn = false
	}
}

// Printf writes text for people.
func (c *Console) Printf(format string, args ...any) {
	if c.erase(); !c.JSON && c.err == nil {
		_, c.err = fmt.Fprintf(c.out, format, args...)
	}
}

// Record writes a value as one line of JSON.
func (c *Console) Record(value any) {
	if c.erase(); c.JSON && c.err == nil {
		c.err = json.NewEncoder(c.out).Encode(value)
	}
}

// Notef writes one line that is no result.
func (c *Console) Notef(format string, args ...any) {
	c.erase()
	_, _ = fmt.Fprintln(c.notes, Plain(fmt.Sprintf(format, args...)))
}

// Close erases the progress line, and returns the first failure to write a result.
func (c *Console) Close() error {
	c.erase()
	return c.err
}

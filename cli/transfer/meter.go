package transfer

import (
	"fmt"
	"io"
	"time"

	"coven/cli/progress"
	"coven/shared/install"
	"coven/shared/ledger"
)

// counted reports the size of each read.
type counted struct {
	io.Reader
	read func(n int)
}

func (c counted) Read(p []byte) (int, error) {
	n, err := c.Reader.Read(p)
	c.read(n)
	return n, err
}

// Meter shows a copy to the machine as the state of a unit.
func (m Machine) Meter(progress progress.Reporter, unit ledger.Unit) install.Meter {
	every := 5 * time.Second
	if progress.Live() {
		every = 250 * time.Millisecond
	}
	return func(r io.Reader, size int64) io.Reader {
		var sent int64
		shown := time.Now()
		return counted{r, func(n int) {
			if sent += int64(n); time.Since(shown) >= every {
				shown = time.Now()
				progress.Set(string(unit), fmt.Sprintf("copying to machine %s: %d of %d MiB", m.ID, min(sent, size)>>20, size>>20))
			}
		}}
	}
}

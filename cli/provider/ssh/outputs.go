package ssh

import (
	"context"
	"io"
	"os"
	"sync"
)

// outputs carries what a command prints to the caller's writers.
type outputs struct {
	readers, writers []*os.File
	copies           sync.WaitGroup
}

func (o *outputs) open(stdout, stderr io.Writer) (out, errs io.Writer, err error) {
	if out, err = o.pipe(stdout); err != nil || stderr == stdout {
		return out, out, err
	}
	errs, err = o.pipe(stderr)
	return out, errs, err
}

func (o *outputs) pipe(to io.Writer) (io.Writer, error) {
	if to == nil {
		return nil, nil
	}
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	o.readers, o.writers = append(o.readers, r), append(o.writers, w)
	o.copies.Go(func() {
		defer r.Close()
		// A writer that fails closes the pipe, which the command then sees.
		_, _ = io.Copy(to, r)
	})
	return w, nil
}

// finish waits for all that was printed, or until ctx ends.
func (o *outputs) finish(ctx context.Context) {
	closeAll(o.writers)
	defer context.AfterFunc(ctx, func() { closeAll(o.readers) })()
	o.copies.Wait()
}

func closeAll(files []*os.File) {
	for _, f := range files {
		_ = f.Close() // Closing a pipe loses nothing.
	}
}

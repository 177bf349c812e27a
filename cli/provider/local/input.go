package local

import (
	"io"
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// input is a pipe that carries a reader's bytes to a child. Unlike the one in
// os/exec it is not waited for, since a terminal may never deliver its end.
type input struct {
	file    *os.File
	source  io.Reader
	readErr atomic.Pointer[error]
}

func feed(source io.Reader) (*input, error) {
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	// A larger pipe only makes uploads faster, so a refusal does not matter.
	_, _ = unix.FcntlInt(r.Fd(), unix.F_SETPIPE_SZ, 1<<20)
	in := &input{file: r, source: source}
	go func() {
		defer closeQuietly(w)
		if source != nil {
			// Read keeps its own errors, and a child is free to stop reading.
			_, _ = io.Copy(w, in)
		}
	}()
	return in, nil
}

func (in *input) Read(p []byte) (int, error) {
	n, err := in.source.Read(p)
	if err != nil && err != io.EOF {
		in.readErr.Store(&err)
	}
	return n, err
}

// err reports a failed read, which to the child looks like the input's end.
func (in *input) err() error {
	if err := in.readErr.Load(); err != nil {
		return wrap("read the command's input", *err)
	}
	return nil
}

// close ends the copying at its next write.
func (in *input) close() { closeQuietly(in.file) }

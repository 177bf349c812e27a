package access

import (
	"io"
	"sync"
)

// sharedInput keeps what was read of source, so that several readers each get all
// of it. It cannot be read whole first, since a terminal or an inherited pipe may never end.
type sharedInput struct {
	source io.Reader
	// changed is signalled when a read of source has returned. Its lock guards the fields below.
	changed *sync.Cond
	reading bool
	data    []byte
	err     error
}

func newSharedInput(source io.Reader) *sharedInput {
	return &sharedInput{source: source, changed: sync.NewCond(new(sync.Mutex))}
}

// inputReader reads a sharedInput from its start.
type inputReader struct {
	input  *sharedInput
	offset int
}

func (r *inputReader) Read(p []byte) (int, error) {
	s := r.input
	s.changed.L.Lock()
	defer s.changed.L.Unlock()
	for r.offset == len(s.data) && len(p) > 0 {
		switch {
		case s.err != nil:
			return 0, s.err
		case s.reading:
			s.changed.Wait()
		default:
			s.reading = true
			s.changed.L.Unlock()
			n, err := s.source.Read(p)
			s.changed.L.Lock()
			s.reading, s.data, s.err = false, append(s.data, p[:n]...), err
			s.changed.Broadcast()
		}
	}
	n := copy(p, s.data[r.offset:])
	r.offset += n
	return n, nil
}

package bundle

import (
	"fmt"
)

// The limits. Those on values and text hold for all documents together, with
// aliases expanded and files included.
const (
	maxTextBytes = 4 << 20
	maxValues    = 200_000
	maxDepth     = 32
	maxDocuments = 100
	// maxApplications bounds the search for the nearest name.
	maxApplications = 500
)

// budget counts what has been read.
type budget struct {
	values    int
	textBytes int
}

// spend counts one value, and says which limit that passes.
func (b *budget) spend(text string) error {
	b.values++
	b.textBytes += len(text)
	return b.err()
}

func (b *budget) err() error {
	switch {
	case b.values > maxValues:
		return fmt.Errorf("the bundle expands to more than %d values; use fewer aliases", maxValues)
	case b.textBytes > maxTextBytes:
		return fmt.Errorf("the bundle expands to more than %d MiB of text; use fewer aliases and includes", maxTextBytes>>20)
	}
	return nil
}

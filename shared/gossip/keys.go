package gossip

import (
	"bytes"
	"fmt"
	"slices"
)

// UseKeys has the pool encrypt with one key, and accept only that and the others. It is for one goroutine.
func (p *Pool) UseKeys(primary []byte, others ...[]byte) error {
	wanted := append([][]byte{primary}, others...)
	for _, key := range wanted {
		if err := p.keys.AddKey(key); err != nil {
			return fmt.Errorf("cannot use a gossip key: %w", err)
		}
	}
	unwanted := func(key []byte) bool {
		return !slices.ContainsFunc(wanted, func(w []byte) bool { return bytes.Equal(key, w) })
	}
	err := p.keys.UseKey(primary)
	// memberlist removes any key but the last by moving the later ones, in the list that its readers have.
	for keys := p.keys.GetKeys(); err == nil && slices.ContainsFunc(keys, unwanted); keys = p.keys.GetKeys() {
		err = p.keys.RemoveKey(keys[len(keys)-1])
	}
	for _, key := range others {
		if err == nil {
			err = p.keys.AddKey(key)
		}
	}
	return err
}

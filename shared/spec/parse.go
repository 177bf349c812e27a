package spec

import (
	"encoding/binary"
	"sync"

	"coven/shared/catalog"
)

// parsed is an application's options, without the secret ones.
type parsed struct {
	settings catalog.Settings
	// faults holds the parsers' errors by option, for Check to report.
	faults map[string]error
}

// maxCacheBytes bounds the option text that the cache remembers. When it is full, it starts empty again.
const maxCacheBytes = 4 << 20

// cache has each distinct set of options parsed once. It is keyed by their text,
// because specs are copied and edited as plain maps.
var cache struct {
	sync.Mutex
	entries map[string]*parsed
	bytes   int
}

// value is an option's text. A spec that is older than the option has the inherited value.
func (a Application) value(o *catalog.Option) string {
	if text, ok := a.Options[o.Name]; ok {
		return text
	}
	return o.Inherited()
}

func (a Application) parse() *parsed {
	options := catalog.ForRole(a.Role).Options
	key := append(make([]byte, 0, 1024), a.Role...)
	for i := range options {
		if o := &options[i]; !o.Secret {
			text := a.value(o)
			key = append(binary.AppendUvarint(key, uint64(len(text))), text...)
		}
	}
	cache.Lock()
	defer cache.Unlock()
	if p := cache.entries[string(key)]; p != nil {
		return p
	}
	p := &parsed{faults: map[string]error{}}
	for i := range options {
		if o := &options[i]; !o.Secret {
			if err := o.Read(&p.settings, a.value(o)); err != nil {
				p.faults[o.Name] = err
			}
		}
	}
	// An entry counts for at least a kilobyte, which is about the size of its Settings.
	size := max(len(key), 1024)
	if cache.bytes += size; cache.entries == nil || cache.bytes > maxCacheBytes {
		cache.entries, cache.bytes = map[string]*parsed{}, size
	}
	cache.entries[string(key)] = p
	return p
}

// Settings is the application's options as typed values. It is shared with other
// callers, so it must not be changed. Check reports the options that did not parse.
func (a Application) Settings() *catalog.Settings { return &a.parse().settings }

// Master is the application that runs the control plane. Its options hold for the whole cluster.
func (s Spec) Master() Application { return s.Applications[s.MasterApp()] }

// secret is the reference in a secret option, or "" if the option is not set.
func (a Application) secret(option string) SecretRef { return SecretRef(a.Options[option]) }

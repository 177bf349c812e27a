// Package formats declares the types that Coven stores or gossips, and holds each
// to a lock of its shape and to a frozen sample. See docs/formats.md.
package formats

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	strictjson "sigs.k8s.io/json"

	"coven/shared/host"
	"coven/test/source"
)

// Extend names the variable that lets a test make a missing lock or sample, and add
// fields to a lock. Nothing lets it take one away.
const Extend = "COVEN_EXTEND_FORMATS"

// Path is the place of a lock or a sample.
func Path(name string) string {
	return filepath.Join(source.Top(), "test", "formats", "testdata", "v1", name)
}

// File declares the format of a file that host.Save writes.
func File[T any](t *testing.T, name string) {
	t.Helper()
	hold(t, name, host.Load[T], func(v T) ([]byte, error) {
		f, err := host.Stored("", v)
		return f.Data, err
	})
}

// Document declares the format of JSON that is kept or sent in some other way.
func Document[T any](t *testing.T, name string) {
	t.Helper()
	hold(t, name, func(path string) (v T, err error) {
		unknown, err := strictjson.UnmarshalStrict(host.Content(path), &v)
		return v, errors.Join(append(unknown, err)...)
	}, func(v T) ([]byte, error) {
		data, err := json.MarshalIndent(v, "", "  ")
		return append(data, '\n'), err
	})
}

func hold[T any](t *testing.T, name string, read func(path string) (T, error), render func(T) ([]byte, error)) {
	t.Helper()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatalf("format %s: %v", name, err)
		}
	}
	lock, sample := Path(name+".lock"), Path(name+".json")
	shape, err := Shape(reflect.TypeFor[T]())
	must(err)
	// The first line is for the test that finds undeclared types, and is no part of the format.
	text := typeName(reflect.TypeFor[T]()) + "\n" + strings.Join(shape, "\n") + "\n"
	must(Compare(Locked(name), shape))
	if os.Getenv(Extend) != "" {
		must(host.Public(lock, []byte(text)).Write())
		if !host.Exists(sample) {
			var v T
			fill(reflect.ValueOf(&v).Elem(), name)
			data, err := render(v)
			must(errors.Join(err, host.Public(sample, data).Write()))
		}
	}
	if string(host.Content(lock)) != text {
		t.Errorf("format %s is not as in %s, which lacks %q; if that is meant, run the test with %s=1", name, lock, without(shape, Locked(name)), Extend)
	}
	v, err := read(sample)
	must(err)
	again, err := render(v)
	must(err)
	must(Whole(host.Content(sample), again))
}

// Locked is the shape in a format's lock.
func Locked(name string) []string {
	return strings.Split(strings.TrimSpace(string(host.Content(Path(name+".lock")))), "\n")[1:]
}

func without(lines, others []string) []string {
	return slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return slices.Contains(others, line) })
}

// Compare refuses a shape that has lost or changed a locked field.
func Compare(locked, shape []string) error {
	if lost := without(locked, shape); len(lost) > 0 {
		return fmt.Errorf("stored documents have %q, which the type has lost; within a version, a format only gains fields", lost)
	}
	return nil
}

// Whole refuses a copy that lacks or alters a value of the sample.
func Whole(sample, again []byte) error {
	var fields map[string]json.RawMessage
	var items []json.RawMessage
	switch {
	case json.Unmarshal(sample, &fields) == nil && fields != nil:
		var others map[string]json.RawMessage
		errs := []error{json.Unmarshal(again, &others)}
		for name, value := range fields {
			if err := Whole(value, others[name]); err != nil {
				errs = append(errs, fmt.Errorf("%s: %w", name, err))
			}
		}
		return errors.Join(errs...)
	case json.Unmarshal(sample, &items) == nil && items != nil:
		var others []json.RawMessage
		errs := []error{json.Unmarshal(again, &others)}
		for i := range min(len(items), len(others)) {
			errs = append(errs, Whole(items[i], others[i]))
		}
		if len(items) == len(others) {
			return errors.Join(errs...)
		}
	case string(sample) == string(again):
		return nil
	}
	return fmt.Errorf("the sample's %s comes back as %q", sample, again)
}

package formats

import (
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"time"

	"coven/shared/format"
)

// typeName words a type as go/types does.
func typeName(t reflect.Type) string {
	switch {
	case t.PkgPath() != "":
		return t.PkgPath() + "." + t.Name()
	case t.Kind() == reflect.Pointer:
		return "*" + typeName(t.Elem())
	case t.Kind() == reflect.Slice:
		return "[]" + typeName(t.Elem())
	case t.Kind() == reflect.Map:
		return "map[" + typeName(t.Key()) + "]" + typeName(t.Elem())
	case t.Kind() == reflect.Uint8:
		return "byte"
	}
	return t.String()
}

// Shape lists every JSON path of a type, with its kind. It refuses a type whose
// JSON would follow a name in the code, or what a value happens to hold.
func Shape(t reflect.Type) ([]string, error) {
	var s shape
	s.walk(t, "$", "")
	slices.Sort(s.lines)
	return s.lines, errors.Join(s.faults...)
}

type shape struct {
	lines  []string
	faults []error
}

func (s *shape) walk(t reflect.Type, path, options string) {
	add := func(kind string) { s.lines = append(s.lines, strings.TrimSpace(path+" "+kind+" "+options)) }
	switch p := reflect.PointerTo(t); {
	case t.Kind() == reflect.Pointer:
		s.walk(t.Elem(), path, options)
	case p.Implements(reflect.TypeFor[encoding.TextMarshaler]()):
		// The sample holds the text's form.
		add("text")
	case t.Kind() == reflect.Interface || p.Implements(reflect.TypeFor[json.Marshaler]()):
		s.faults = append(s.faults, fmt.Errorf("%s is a %s, which has no fixed shape", path, t))
	case t.Kind() == reflect.Slice && t.Elem().Kind() == reflect.Uint8:
		add("base64")
	case t.Kind() == reflect.Slice || t.Kind() == reflect.Array:
		add("list")
		s.walk(t.Elem(), path+"[]", "")
	case t.Kind() == reflect.Map:
		add("map")
		s.walk(t.Elem(), path+".*", "")
	case t.Kind() == reflect.Struct:
		add("object")
		s.fields(t, path)
	default:
		add(t.Kind().String())
	}
}

func (s *shape) fields(t reflect.Type, path string) {
	if t.PkgPath() != "" && !strings.HasPrefix(t.PkgPath(), "coven/") {
		s.faults = append(s.faults, fmt.Errorf("%s is a %s, which a library may change", path, t))
		return
	}
	for f := range t.Fields() {
		switch name, options, _ := strings.Cut(f.Tag.Get("json"), ","); {
		case f.Anonymous && name == "" && f.Type.Kind() == reflect.Struct:
			s.fields(f.Type, path)
		case name == "-" || !f.IsExported():
		case name == "":
			s.faults = append(s.faults, fmt.Errorf("%s.%s has no name in a json tag, so renaming it would change the format", path, f.Name))
		default:
			s.walk(f.Type, path+"."+name, options)
		}
	}
}

// fill gives every part of v a value that is not zero.
func fill(v reflect.Value, name string) {
	address := netip.MustParseAddr("192.0.2.1")
	for _, known := range []any{address, netip.AddrPortFrom(address, 6443), netip.MustParsePrefix("192.0.2.0/24"), time.Unix(1_800_000_000, 0).UTC()} {
		if v.Type() == reflect.TypeOf(known) {
			v.Set(reflect.ValueOf(known))
			return
		}
	}
	switch v.Kind() {
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(v.Elem(), name)
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fallthrough
	case reflect.Array:
		for i := range v.Len() {
			fill(v.Index(i), name)
		}
	case reflect.Map:
		key, value := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
		fill(key, "key")
		fill(value, name)
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(key, value)
	case reflect.Struct:
		for f, field := range v.Fields() {
			if name, _, _ := strings.Cut(f.Tag.Get("json"), ","); name != "-" && (f.IsExported() || f.Anonymous) {
				fill(field, name)
			}
		}
	case reflect.Bool:
		v.SetBool(true)
	case reflect.String:
		if v.SetString("some " + name); name == "apiVersion" {
			v.SetString(format.Version)
		}
	default:
		v.Set(reflect.ValueOf(len(name) + 1).Convert(v.Type()))
	}
}

package formats

import (
	"fmt"
	"go/types"
	"maps"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"coven/shared/host"
	"coven/test/source"
)

// carriers are the generic functions and types through which a value is stored or read back.
var carriers = regexp.MustCompile(`^coven/(shared/host\.(Save|Stored|Load.*|Peek)|shared/format\.Decode|shared/gossip\.encode|charms/dispatch/internal/hook\.Key)$`)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// declared maps the types that have a lock to their formats.
func declared() map[string]string {
	formats := map[string]string{}
	locks, _ := filepath.Glob(Path("*.lock"))
	for _, lock := range locks {
		name, _, _ := strings.Cut(string(host.Content(lock)), "\n")
		formats[name] = strings.TrimSuffix(filepath.Base(lock), ".lock")
	}
	return formats
}

func undeclared(t *testing.T, added map[string]string) (faults []string) {
	t.Helper()
	code, err := source.Load(added)
	check(t, err)
	known := declared()
	for id, object := range code.Uses {
		file, line := code.Where(id)
		// The carriers themselves pass their own type parameters on.
		if object.Pkg() == nil || !carriers.MatchString(object.Pkg().Path()+"."+object.Name()) ||
			file == "shared/host/stored.go" || file == "charms/dispatch/internal/hook/relation.go" {
			continue
		}
		if f, ok := object.(*types.Func); ok && f.Signature().TypeParams() == nil {
			continue
		}
		if v, ok := object.(*types.Var); ok && v.IsField() {
			continue
		}
		name := "a type that cannot be told"
		if args := code.Instances[id].TypeArgs; args != nil {
			name = types.Unalias(args.At(0)).String()
		}
		if known[name] == "" {
			faults = append(faults, fmt.Sprintf("%s:%d: %s is no declared format", file, line, name))
		}
	}
	slices.Sort(faults)
	return faults
}

func TestOnlyDeclaredFormatsAreStored(t *testing.T) {
	for _, fault := range undeclared(t, nil) {
		t.Errorf("%s; see docs/formats.md", fault)
	}
}

func TestAnUndeclaredTypeIsFound(t *testing.T) {
	got := undeclared(t, map[string]string{"shared/agent/leak.go": `package agent
import "coven/shared/host"
func leak(u *Unit) error { return host.Save(u.Path("settings.json"), u.Settings) }
func hide[T any](v T) error { return host.Save("", v) }`})
	for _, want := range []string{"shared/agent/leak.go:3: coven/shared/agent.Settings is no declared format", "shared/agent/leak.go:4: T is no declared format"} {
		if !slices.Contains(got, want) {
			t.Errorf("no %q in %q", want, got)
		}
	}
}

// Without its test, a lock would declare a type and hold it to nothing.
func TestEveryLockHasItsTest(t *testing.T) {
	tests, err := source.Files(func(name string) bool { return strings.HasSuffix(name, "formats_test.go") })
	check(t, err)
	all := strings.Join(slices.Collect(maps.Values(tests)), "")
	for _, name := range declared() {
		if !strings.Contains(all, fmt.Sprintf("](t, %q)", name)) {
			t.Errorf("no formats_test.go declares %s", name)
		}
	}
}

func shapeOf[T any](t *testing.T) []string {
	t.Helper()
	shape, err := Shape(reflect.TypeFor[T]())
	check(t, err)
	return shape
}

func TestAChangeOfShapeIsNamed(t *testing.T) {
	type renamed struct {
		Servers []string `json:"backends"`
		CA      string   `json:"authority"`
	}
	type untagged struct{ CA string }
	type loose struct {
		Value any `json:"value"`
	}
	_, noTag := Shape(reflect.TypeFor[untagged]())
	_, noShape := Shape(reflect.TypeFor[loose]())
	changed := Compare(Locked("api-proxy"), shapeOf[renamed](t))
	for want, err := range map[string]error{
		"$.ca string": changed, "$.backends[] text": changed, "$.CA has no name": noTag, "$.value is a interface": noShape,
		"b: the sample's 2": Whole([]byte(`{"a":[{"b":2}]}`), []byte(`{"a":[{"c":2}]}`)),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

package defaults

import (
	"cmp"
	"fmt"
	"go/ast"
	"go/constant"
	"go/token"
	"go/types"
	"maps"
	"path"
	"slices"
	"strings"
	"testing"

	"gopkg.in/yaml.v3"

	"coven/shared/catalog"
	"coven/test/source"
)

const catalogDir = "shared/catalog/"

// These files hold values that equal defaults, and mean something else.
const (
	charmedDefaults = "cli/bundle/charmed/table.go" // those of another product
	trialValues     = "templates/sync/main.go"      // to try the patches with
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func options() (all []catalog.Option) {
	for _, charm := range catalog.Charms() {
		all = append(all, charm.Options...)
	}
	return all
}

// telling reports whether a default can be told from a number or a word that is there by chance.
func telling(value string) bool {
	return strings.ContainsAny(value, "./:=-") || value != strings.TrimLeft(value, "0123456789") && strings.Trim(value, "0123456789") != ""
}

type scan struct {
	*source.Code
	// carriers are the variables that were given an option's value.
	carriers map[types.Object]string
	faults   []string
}

func (s *scan) fault(n ast.Node, format string, args ...any) {
	file, line := s.Where(n)
	s.faults = append(s.faults, fmt.Sprintf("%s:%d: ", file, line)+fmt.Sprintf(format, args...))
}

func (s *scan) text(e ast.Expr) (string, bool) {
	if v := s.Types[e].Value; v != nil && v.Kind() == constant.String {
		return constant.StringVal(v), true
	}
	return "", false
}

// optionNamed returns the option whose name is the constant e.
func (s *scan) optionNamed(e ast.Expr) string {
	if name, _ := s.text(e); slices.ContainsFunc(options(), func(o catalog.Option) bool { return o.Name == name }) {
		return name
	}
	return ""
}

func inSpec(o types.Object) bool {
	return o != nil && o.Pkg() != nil && (o.Pkg().Path() == "coven/shared/spec" || o.Pkg().Path() == "coven/shared/catalog" && o.Name() == "Settings")
}

// others are the spec's types that do not hand out options.
var others = []string{"Spec", "Application", "Relation", "Image", "Change", "FieldError", "Network"}

// optionIn names the option whose value e is, or is made from; "" if none.
func (s *scan) optionIn(e ast.Expr) string {
	switch e := ast.Unparen(e).(type) {
	case *ast.Ident:
		return s.carriers[s.ObjectOf(e)]
	case *ast.IndexExpr:
		if t, ok := s.TypeOf(e.X).(*types.Named); ok && inSpec(t.Obj()) {
			return cmp.Or(s.optionNamed(e.Index), "of a spec")
		}
	case *ast.SelectorExpr:
		holder := s.TypeOf(e.X)
		if pointer, ok := holder.(*types.Pointer); ok {
			holder = pointer.Elem()
		}
		if t, ok := holder.(*types.Named); ok && inSpec(t.Obj()) && !slices.Contains(others, t.Obj().Name()) {
			return t.Obj().Name() + "." + e.Sel.Name
		}
		return s.optionIn(e.X)
	case *ast.CallExpr:
		for _, arg := range e.Args {
			if name := cmp.Or(s.optionNamed(arg), s.optionIn(arg)); name != "" && len(e.Args) == 1 {
				return name
			}
		}
		if method, ok := e.Fun.(*ast.SelectorExpr); ok && len(e.Args) == 0 {
			return s.optionIn(method.X)
		}
	case *ast.UnaryExpr:
		return s.optionIn(e.X)
	}
	return ""
}

// unset names the option that cond finds empty.
func (s *scan) unset(cond ast.Expr) (option string, subject ast.Expr) {
	switch c := ast.Unparen(cond).(type) {
	case *ast.BinaryExpr:
		if zero := types.ExprString(c.Y); (c.Op == token.EQL || c.Op == token.LEQ) && (zero == `""` || zero == "0" || zero == "nil") {
			return s.optionIn(c.X), c.X
		}
	case *ast.UnaryExpr:
		return s.optionIn(c.X), c.X
	}
	return "", nil
}

func (s *scan) visit(n ast.Node) bool {
	switch n := n.(type) {
	case *ast.ImportSpec:
		return false
	case *ast.BasicLit:
		value, _ := s.text(n)
		file, _ := s.Where(n)
		for _, o := range options() {
			if value == o.Default && telling(value) && file != charmedDefaults && file != trialValues {
				s.fault(n, "%q is the default of %s", value, o.Name)
			}
		}
	case *ast.AssignStmt:
		if id, ok := n.Lhs[0].(*ast.Ident); ok && s.optionIn(n.Rhs[0]) != "" && types.ExprString(id) != "err" && id.Name != "_" {
			s.carriers[s.ObjectOf(id)] = s.optionIn(n.Rhs[0])
		}
	case *ast.CallExpr:
		if types.ExprString(n.Fun) == "cmp.Or" && s.optionIn(n.Args[0]) != "" && s.optionIn(n.Args[len(n.Args)-1]) == "" {
			s.fault(n, "option %s gets a fallback", s.optionIn(n.Args[0]))
		}
	case *ast.IfStmt:
		if n.Init != nil {
			s.visit(n.Init)
		}
		option, subject := s.unset(n.Cond)
		for _, statement := range n.Body.List {
			set, ok := statement.(*ast.AssignStmt)
			if ok && option != "" && set.Tok == token.ASSIGN && s.mentions(subject, set.Lhs[0]) {
				s.fault(n, "option %s gets a fallback", option)
			}
		}
	}
	return true
}

func (s *scan) mentions(e, part ast.Expr) (found bool) {
	ast.Inspect(e, func(n ast.Node) bool {
		if e, ok := n.(ast.Expr); ok && types.ExprString(e) == types.ExprString(part) {
			found = true
		}
		return !found
	})
	return found
}

func inCode(t *testing.T, added map[string]string) []string {
	t.Helper()
	code, err := source.Load(added)
	check(t, err)
	s := scan{Code: code, carriers: map[types.Object]string{}}
	for _, f := range code.Files {
		if file, _ := code.Where(f); !strings.HasPrefix(file, catalogDir) {
			ast.Inspect(f, s.visit)
		}
	}
	return slices.Compact(s.faults)
}

// inYAML finds an option that is declared, or set to its default, and a default in a template.
func inYAML(t *testing.T, added map[string]string) (faults []string) {
	t.Helper()
	files, err := source.Files(func(name string) bool {
		return path.Ext(name) == ".yaml" && (strings.HasPrefix(name, "charms/") || strings.HasPrefix(name, "templates/")) && !strings.HasPrefix(name, "templates/upstream/")
	})
	check(t, err)
	if files["charms/bundles/core.yaml"] == "" {
		t.Fatal("the bundles were not read")
	}
	maps.Copy(files, added)
	for name, text := range files {
		for _, o := range options() {
			if strings.HasPrefix(name, "templates/") && telling(o.Default) && strings.ContainsAny(o.Default, "./") && strings.Contains(text, o.Default) {
				faults = append(faults, fmt.Sprintf("%s: %q is the default of %s", name, o.Default, o.Name))
			}
		}
		if !strings.HasPrefix(name, "charms/") {
			continue
		}
		var doc struct {
			Options      map[string]struct{ Default *string }
			Applications map[string]struct {
				Charm   string
				Options map[string]string
			}
		}
		check(t, yaml.Unmarshal([]byte(text), &doc))
		for option, declared := range doc.Options {
			if declared.Default != nil {
				faults = append(faults, fmt.Sprintf("%s: option %s has a default, and the charms' YAML is to come from the catalog", name, option))
			}
		}
		for _, app := range doc.Applications {
			charm, _ := catalog.ByName(app.Charm)
			for option, value := range app.Options {
				if o, known := charm.Option(option); known && o.Default == value {
					faults = append(faults, fmt.Sprintf("%s: %q is the default of %s", name, value, option))
				}
			}
		}
	}
	return faults
}

func TestDefaultsAreOnlyInTheCatalog(t *testing.T) {
	for _, fault := range append(inCode(t, nil), inYAML(t, nil)...) {
		t.Errorf("%s; declare defaults in %s alone", fault, catalogDir)
	}
}

func TestADefaultElsewhereIsNamed(t *testing.T) {
	got := inCode(t, map[string]string{"shared/node/stray.go": `package node
import ("cmp"; "coven/shared/catalog"; "coven/shared/spec")
const domain = "cluster.local"
func pool(s spec.Spec) string { return cmp.Or(s.Ceph().Pool, "volumes") }
func sans(c spec.Cluster) []string {
	if len(c.ExtraSANs) == 0 { c.ExtraSANs = []string{"api"} }
	return c.ExtraSANs
}
func policy(a spec.Application) string {
	text := a.Options[catalog.OptAuditPolicy]
	if text == "" { text = "rules: []" }
	return text
}`, "shared/spec/stray.go": `package spec
import ("cmp"; "coven/shared/catalog")
func (s Spec) stray() bool {
	on, _ := catalog.ParseBool(s.Master().Options["enable-metrics"])
	if !on { on = true }
	return on
}
func user(a Application) string { return cmp.Or(a.Settings().CephUser, "root") }`})
	got = append(got, inYAML(t, map[string]string{
		"charms/master/config.yaml":    "options: {labels: {type: string, default: a=b}}",
		"charms/bundles/stray.yaml":    "applications: {master: {charm: coven-master, options: {enable-metrics: true}}}",
		"templates/patches/stray.yaml": "clusterCIDR: 10.1.0.0/16",
	})...)
	for _, want := range []string{
		`shared/node/stray.go:3: "cluster.local" is the default of ` + catalog.OptDNSDomain,
		"shared/node/stray.go:4: option Ceph.Pool gets a fallback",
		"shared/node/stray.go:6: option Cluster.ExtraSANs gets a fallback",
		"shared/node/stray.go:11: option audit-policy gets a fallback",
		"shared/spec/stray.go:5: option enable-metrics gets a fallback",
		"shared/spec/stray.go:8: option Settings.CephUser gets a fallback",
		"charms/master/config.yaml: option labels has a default",
		`charms/bundles/stray.yaml: "true" is the default of enable-metrics`,
		`templates/patches/stray.yaml: "10.1.0.0/16" is the default of ` + catalog.OptPodCIDR,
	} {
		if !slices.ContainsFunc(got, func(fault string) bool { return strings.HasPrefix(fault, want) }) {
			t.Errorf("no %q in:\n%s", want, strings.Join(got, "\n"))
		}
	}
}

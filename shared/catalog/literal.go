package catalog

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"

	"gopkg.in/yaml.v3"

	"coven/shared/text"
)

var (
	faultLine  = regexp.MustCompile(`line \d+`)
	anchorMark = regexp.MustCompile(`&[\w-]`)
	aliasMark  = regexp.MustCompile(`\*[\w-]`)
	fileName   = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}$`)
	sysctlName = regexp.MustCompile(`^[a-z][a-z0-9_]*([./][A-Za-z0-9_-]+)+$`)
)

// decodeLiterally reads one YAML document. A string keeps the spelling that it
// has there, even that of a number. The error names only a line, since the
// text may be a secret.
func decodeLiterally(s string, into any, want string) error {
	if s = text.JSONAsYAML(text.Decode(s)); aliasesTooLarge(s) {
		return errAliases
	}
	decoder := yaml.NewDecoder(strings.NewReader(s))
	decoder.KnownFields(true)
	err := decoder.Decode(into)
	for err == nil {
		var more any
		if err = decoder.Decode(&more); more != nil {
			return errors.New("it holds several YAML documents; give one")
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	if line := faultLine.FindString(err.Error()); line != "" {
		return fmt.Errorf("cannot read %s; write %s", line, want)
	}
	return errors.New("cannot read it; write " + want)
}

// ParseFiles reads the extra-files option. Its errors quote nothing of it.
func ParseFiles(s string) (map[string]string, error) {
	var files map[string]string
	// An option's last line break is trimmed when it is set. Put it back, or the last
	// file would change when another is added after it.
	if err := decodeLiterally(strings.TrimRight(s, "\r\n")+"\n", &files, "a YAML mapping with each file once, as \"NAME: |\" and its indented content"); err != nil {
		return nil, err
	}
	for name := range files {
		if !fileName.MatchString(name) {
			return nil, errors.New("a key is not a file's name; use at most 100 letters, digits, '_', '.' and '-', with no folder")
		}
	}
	return files, nil
}

// forwarding are the kernel settings that the pod network keeps at 1.
var forwarding = []string{"net/ipv4/ip_forward", "net/ipv4/conf/all/forwarding", "net/bridge/bridge-nf-call-iptables"}

// ParseSysctls reads the sysctl option. It returns the values by their paths
// under /proc/sys.
func ParseSysctls(s string) (map[string]string, error) {
	var given map[string]string
	if err := decodeLiterally(s, &given, "a YAML mapping with each name once, like {net.core.somaxconn: 8192}"); err != nil {
		return nil, err
	}
	settings := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(given)) {
		if !sysctlName.MatchString(name) {
			return nil, fmt.Errorf("%q is not the name of a kernel setting; write NAME: VALUE, like {net.core.somaxconn: 8192}", name)
		}
		path, value := SysctlPath(name), strings.Join(strings.Fields(given[name]), " ")
		switch needed := slices.Contains(forwarding, path); {
		case value == "":
			return nil, fmt.Errorf("%s has no value; give one", name)
		case settings[path] != "":
			return nil, fmt.Errorf("%s is given twice; keep one", name)
		case needed && value != "1":
			return nil, fmt.Errorf("cannot take %s: the pod network needs it to be 1; remove it", name)
		case !needed:
			settings[path] = value
		}
	}
	return settings, nil
}

// SysctlPath reads a valid name as sysctl does: if a dot comes first, dots
// divide it and a slash stands for a dot, as in net.ipv4.conf.eth0/100.rp_filter.
func SysctlPath(name string) string {
	if name[strings.IndexAny(name, "./")] == '/' {
		return name
	}
	return strings.NewReplacer(".", "/", "/", ".").Replace(name)
}

// maxGrowth is how many times its own size a YAML document may be with its aliases
// written out. The parsers limit the number of values, and not their length.
const maxGrowth = 100

var errAliases = errors.New("its aliases repeat too much; use fewer")

// aliasesTooLarge reports whether a document would grow past maxGrowth. It is false
// for one that does not parse, so that the caller's own parser gives the error.
func aliasesTooLarge(document string) bool {
	var root yaml.Node
	if !anchorMark.MatchString(document) || !aliasMark.MatchString(document) || yaml.Unmarshal([]byte(document), &root) != nil {
		return false
	}
	limit := maxGrowth * len(document)
	// An anchor comes before its aliases. One that holds itself counts as nothing here, and does not parse.
	anchored := map[*yaml.Node]int{}
	var size func(*yaml.Node) int
	size = func(n *yaml.Node) int {
		total := 1 + len(n.Value) + anchored[n.Alias]
		for _, child := range n.Content {
			total = min(total+size(child), limit+1)
		}
		if n.Anchor != "" {
			anchored[n] = total
		}
		return total
	}
	return size(&root) > limit
}

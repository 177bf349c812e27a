package catalog

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"regexp"
	"strconv"
	"strings"

	strictjson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"

	"coven/shared/text"
)

// Manifest is one object of the extra-manifests option.
type Manifest struct {
	// Line is where its document starts.
	Line int
	JSON json.RawMessage
}

// maxLists bounds the work, since each list is read again for those inside it.
const maxLists = 8

var (
	documentMark = regexp.MustCompile(`^(---|\.\.\.)(\s|$)`)
	groupVersion = regexp.MustCompile(`^([a-z0-9][a-z0-9.-]*/)?[a-z][a-z0-9-]*$`)
	kindName     = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9-]*$`)
	objectName   = regexp.MustCompile(`^[^/%\s]{1,253}$`)
	namespace    = regexp.MustCompile(`^([a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?)?$`)
)

// ParseManifests reads the extra-manifests option. Its errors quote nothing of
// it but an object's kind and name.
func ParseManifests(s string) ([]Manifest, error) {
	r := manifestReader{seen: map[string]int{}}
	// An option's last line break is trimmed when it is set. Put it back, because it is part of a final block scalar.
	lines := strings.SplitAfter(strings.TrimRight(text.Decode(s), "\r\n")+"\n", "\n")
	start := 0
	for i := 1; i <= len(lines); i++ {
		if i < len(lines) && !documentMark.MatchString(lines[i]) {
			continue
		}
		if strings.HasPrefix(lines[start], "...") {
			start++
		}
		if err := r.document(lines[start:i], start); err != nil {
			return nil, err
		}
		start = i
	}
	return r.manifests, nil
}

type manifestReader struct {
	manifests []Manifest
	// seen holds the line of each object.
	seen map[string]int
}

// document reads one YAML document. before is the number of lines above it.
func (r *manifestReader) document(lines []string, before int) error {
	line := before + 1
	for _, s := range lines {
		if s = strings.TrimSpace(strings.TrimPrefix(s, "---")); s != "" && s[0] != '#' {
			break
		}
		line++
	}
	document := text.JSONAsYAML(strings.Join(lines, ""))
	if aliasesTooLarge(document) {
		return fmt.Errorf("line %d: %w", line, errAliases)
	}
	data, err := yaml.YAMLToJSONStrict([]byte(document))
	if err != nil {
		if n, noLine := strconv.Atoi(strings.TrimPrefix(faultLine.FindString(err.Error()), "line ")); noLine == nil {
			line = before + n
		}
		if strings.Contains(err.Error(), "already set") {
			return fmt.Errorf("line %d: a key is given twice; keep one, or put --- between two objects", line)
		}
		return fmt.Errorf("line %d: it is not valid YAML; check the indentation, quotes and brackets up to there", line)
	}
	if string(data) == "null" {
		return nil
	}
	if err := r.object(data, line, 0); err != nil {
		return fmt.Errorf("line %d: %w", line, err)
	}
	return nil
}

func (r *manifestReader) object(data json.RawMessage, line, lists int) error {
	var o struct {
		APIVersion string `json:"apiVersion"`
		Kind       string `json:"kind"`
		Metadata   struct {
			Name      string `json:"name"`
			Namespace string `json:"namespace"`
		} `json:"metadata"`
		Items json.RawMessage `json:"items"`
	}
	var items []json.RawMessage
	switch err := strictjson.UnmarshalCaseSensitivePreserveInts(data, &o); {
	case err != nil:
		return errors.New("it is not a Kubernetes object; give a mapping with apiVersion, kind and metadata.name as text")
	case !groupVersion.MatchString(o.APIVersion):
		return errors.New("apiVersion is missing or not valid; write the like of v1 or apps/v1")
	case !kindName.MatchString(o.Kind):
		return errors.New("kind is missing or not valid; write the like of ConfigMap")
	case strings.HasSuffix(o.Kind, "List") && json.Unmarshal(o.Items, &items) == nil:
		if lists == maxLists {
			return fmt.Errorf("it has over %d lists inside one another; use one", maxLists)
		}
		for i, item := range items {
			if err := r.object(item, line, lists+1); err != nil {
				return fmt.Errorf("item %d: %w", i+1, err)
			}
		}
		return nil
	case !objectName.MatchString(o.Metadata.Name):
		return fmt.Errorf("the %s has no valid metadata.name; give one, with no '/', '%%' or space", o.Kind)
	case !namespace.MatchString(o.Metadata.Namespace):
		return fmt.Errorf("the namespace of %s %s is not valid; use lower-case letters, digits and '-'", o.Kind, o.Metadata.Name)
	}
	key := path.Join(path.Dir(o.APIVersion), o.Kind, cmp.Or(o.Metadata.Namespace, "default"), o.Metadata.Name)
	if first, twice := r.seen[key]; twice {
		return fmt.Errorf("%s %s is at line %d too; keep one", o.Kind, o.Metadata.Name, first)
	}
	r.seen[key] = line
	r.manifests = append(r.manifests, Manifest{line, data})
	return nil
}

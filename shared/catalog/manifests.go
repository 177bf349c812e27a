package catalog

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"regexp"
	"strconv"
	"strings"

	yamlv3 "gopkg.in/yaml.v3"
	"k8s.io/apimachinery/pkg/runtime/schema"
	strictjson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"

	"coven/shared/text"
)

// Manifest is one object of the extra-manifests option.
type Manifest struct {
	// Line is where its document starts.
	Line int
	ID   ObjectID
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

// ParseManifests reads one set of extra manifests. Its errors quote nothing of
// it but an object's kind and name.
func ParseManifests(s string) ([]Manifest, error) {
	if len(s) > MaxSetBytes {
		return nil, fmt.Errorf("it is larger than the limit of %d MiB for a set; split it into several", MaxSetBytes>>20)
	}
	r := manifestReader{seen: map[ObjectID]int{}}
	for before, document := range SplitManifests(s) {
		if err := r.document(document, before); err != nil {
			return nil, err
		}
	}
	return r.manifests, nil
}

// SplitManifests yields each YAML document of a set, unparsed, with the number of lines above it.
func SplitManifests(s string) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		// An option's last line break is trimmed when it is set. Put it back, because it is part of a final block scalar.
		s := strings.TrimRight(text.Decode(s), "\r\n") + "\n"
		var start, before, offset, lines int
		for line := range strings.Lines(s) {
			if documentMark.MatchString(line) {
				if offset > start && !yield(before, s[start:offset]) {
					return
				}
				if start, before = offset, lines; strings.HasPrefix(line, "...") {
					start, before = offset+len(line), lines+1
				}
			}
			offset, lines = offset+len(line), lines+1
		}
		yield(before, s[start:])
	}
}

type manifestReader struct {
	manifests []Manifest
	// seen holds the line of each object.
	seen map[ObjectID]int
}

// document reads one YAML document. before is the number of lines above it.
func (r *manifestReader) document(document string, before int) error {
	line, inBraces := before+1, false
	for s := range strings.Lines(document) {
		if s = strings.TrimSpace(strings.TrimPrefix(s, "---")); s != "" && s[0] != '#' {
			inBraces = s[0] == '{'
			break
		}
		line++
	}
	// The YAML parser would read the first of several objects in braces, and drop the rest in silence.
	if inBraces && !json.Valid([]byte(document)) {
		if values := jsonStream(document); values != nil {
			return r.stream(values, before)
		}
		if goesOn(document) {
			return fmt.Errorf("line %d: more follows the object's closing brace; put --- between two objects", line)
		}
	}
	document = text.JSONAsYAML(document)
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

// stream reads JSON values that follow each other, as jq prints them.
func (r *manifestReader) stream(values []string, before int) error {
	for _, value := range values {
		if err := r.document(value, before); err != nil {
			return err
		}
		before += strings.Count(value, "\n")
	}
	return nil
}

// jsonStream cuts a text into its JSON values, each with the spacing before it. It is nil if the text has anything else.
func jsonStream(s string) (values []string) {
	for decoder := json.NewDecoder(strings.NewReader(s)); ; {
		start := decoder.InputOffset()
		if err := decoder.Decode(new(json.RawMessage)); errors.Is(err, io.EOF) {
			return values
		} else if err != nil {
			return nil
		}
		values = append(values, s[start:decoder.InputOffset()])
	}
}

// goesOn reports whether a YAML text has more after its first document.
func goesOn(s string) bool {
	decoder := yamlv3.NewDecoder(strings.NewReader(s))
	return decoder.Decode(new(yamlv3.Node)) == nil && !errors.Is(decoder.Decode(new(yamlv3.Node)), io.EOF)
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
	id := IDOf(schema.FromAPIVersionAndKind(o.APIVersion, o.Kind).GroupKind(), o.Metadata.Namespace, o.Metadata.Name)
	if first, twice := r.seen[id]; twice {
		return fmt.Errorf("%s %s is at line %d too; keep one", o.Kind, o.Metadata.Name, first)
	}
	if len(r.manifests) == MaxSetObjects {
		return fmt.Errorf("a set holds at most %d objects; split it into several", MaxSetObjects)
	}
	r.seen[id] = line
	r.manifests = append(r.manifests, Manifest{line, id, data})
	return nil
}

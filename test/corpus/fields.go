package corpus

import (
	"bytes"
	"encoding/json"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/coreos/go-systemd/v22/unit"
	"github.com/pelletier/go-toml/v2"
	"sigs.k8s.io/yaml"

	"coven/shared/catalog"
	"coven/shared/host"
)

// Fields has the digest of each value by its path.
type Fields map[string]string

// Bytes is the field that covers a whole file. A service restarts for a new order or layout too.
const Bytes = "(bytes)"

// Set notes one value. A path that repeats is numbered.
func (f Fields) Set(path, value string) {
	name := path
	for n := 2; f[name] != ""; n++ {
		name = fmt.Sprintf("%s#%d", path, n)
	}
	f[name] = host.Digest([]byte(value))[:10]
}

// Split takes a file apart as far as its name tells how.
func Split(name string, data []byte) (Fields, error) {
	f := Fields{}
	f.Set(Bytes, string(data))
	var err error
	switch filepath.Ext(name) {
	case ".service":
		err = f.unit(data)
	case ".toml":
		var tree map[string]any
		err = toml.Unmarshal(data, &tree)
		f.walk("", tree)
	case ".json", ".yaml", ".conf":
		if filepath.Base(name) != "resolv.conf" {
			err = f.documents(data)
		}
	case ".env":
		for line := range strings.Lines(string(data)) {
			key, value, _ := strings.Cut(line, "=")
			f.Set(key, value)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("cannot take %s apart: %w", name, err)
	}
	return f, nil
}

func (f Fields) documents(data []byte) error {
	docs, err := catalog.Documents(string(data))
	for _, doc := range docs {
		var tree any
		if err := json.Unmarshal(doc, &tree); err != nil {
			return err
		}
		prefix := ""
		if object, ok := tree.(map[string]any); ok && len(docs) > 1 {
			prefix = fmt.Sprint(object["kind"])
		}
		f.walk(prefix, tree)
	}
	return err
}

func (f Fields) unit(data []byte) error {
	options, err := unit.DeserializeOptions(bytes.NewReader(data))
	for _, o := range options {
		if !strings.HasPrefix(o.Name, "Exec") {
			f.Set(o.Name, o.Value)
			continue
		}
		var words []any
		for word := range strings.FieldsSeq(o.Value) {
			words = append(words, word)
		}
		f.walk(o.Name, words)
	}
	return err
}

func (f Fields) walk(path string, tree any) {
	switch tree := tree.(type) {
	case map[string]any:
		for key, value := range tree {
			// A ConfigMap holds kube-proxy's configuration as text.
			if text, ok := value.(string); ok && filepath.Ext(key) == ".conf" {
				var inner any
				if yaml.Unmarshal([]byte(text), &inner) == nil {
					value = inner
				}
			}
			f.walk(strings.TrimPrefix(path+"."+key, "."), value)
		}
	case []any:
		for i, item := range tree {
			f.walk(path+"["+label(item, i)+"]", item)
		}
	default:
		f.Set(path, fmt.Sprintf("%#v", tree))
	}
}

// label names a list's item by its flag or name, so that a new one does not move the others.
func label(item any, index int) string {
	if text, ok := item.(string); ok && strings.HasPrefix(text, "--") {
		flag, _, _ := strings.Cut(text, "=")
		return flag
	}
	if object, ok := item.(map[string]any); ok && object["name"] != nil {
		return fmt.Sprint(object["name"])
	}
	return strconv.Itoa(index)
}

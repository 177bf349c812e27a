package bundle

import (
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/juju/charm/v12"

	"coven/charms/bundles"
	"coven/shared/catalog"
	"coven/shared/text"
)

const (
	includeFile   = "include-file://"
	includeBase64 = "include-base64://"
)

// loader is the first pass. It turns files into the documents that Juju merges,
// and notes where each value was written.
type loader struct {
	report    *report
	budget    *budget
	values    fieldReader
	origins   *origins
	documents documents
}

// load reads a bundle and its overlays, and merges them. The data is nil if a fault prevents that.
func load(r *report, paths []string) (*charm.BundleData, *origins) {
	b := new(budget)
	l := loader{report: r, budget: b, values: fieldReader{r, b}, origins: newOrigins()}
	readable := true
	for i, path := range paths {
		readable = l.readFile(i, path) && readable
	}
	if !readable {
		return nil, nil
	}
	return l.merge(), l.origins
}

// readFile makes the first pass over one file. It returns false when some of
// the file stays unread, so that merging would only mislead.
func (l *loader) readFile(order int, path string) bool {
	path, content, err := readBundle(path)
	file := position{order: order, file: path}
	if bad, ok := errors.AsType[*text.EncodingError](err); ok {
		l.report.fault(file.onLine(bad.Line), "this is neither UTF-8 nor UTF-16 with a byte-order mark; save the file as UTF-8")
		return false
	}
	if err != nil {
		l.report.fault(file, "cannot read the file: %v", err)
		return false
	}
	roots, ok := l.parse(file, text.JSONAsYAML(content))
	if !ok {
		return false
	}
	if order == 0 && len(roots) == 0 {
		l.report.fault(file.onLine(1), "the bundle is empty; list its applications under the key applications")
		return false
	}
	for _, root := range roots {
		if len(l.documents) == maxDocuments {
			l.report.fault(root.at, "there are more than %d documents; join some of the overlays", maxDocuments)
			return false
		}
		ok = l.readDocument(root) && ok
	}
	return ok && l.budget.err() == nil
}

// readBundle reads a file, a folder's bundle.yaml, or else the built-in bundle of
// that name. It also returns what to call it.
func readBundle(name string) (path, content string, err error) {
	path = name
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		path = filepath.Join(path, "bundle.yaml")
	}
	content, err = readWith(text.Read, path)
	if !errors.Is(err, fs.ErrNotExist) || strings.Contains(name, "/") {
		return path, content, err
	}
	if builtIn, found := bundles.Read(name); found {
		return name, string(builtIn), nil
	}
	return path, "", fmt.Errorf("%w, or name a built-in one: %s", err, strings.Join(bundles.Names(), ", "))
}

// readWith reads a file or a pipe. Its errors leave the path to the caller.
func readWith(read func(io.Reader) (string, error), path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", withoutPath(err)
	}
	defer func() { _ = f.Close() }()
	content, err := read(f)
	return content, withoutPath(err)
}

func readBase64(r io.Reader) (string, error) {
	raw, err := text.ReadBytes(r)
	return base64.StdEncoding.EncodeToString(raw), err
}

func withoutPath(err error) error {
	if e, ok := errors.AsType[*fs.PathError](err); ok {
		return fmt.Errorf("%w; check the path", e.Err)
	}
	return err
}

// included returns a field's text, or the content of the file that it names.
func (r fieldReader) included(f field) (string, bool) {
	value, ok := r.text(f)
	path, asText := strings.CutPrefix(value, includeFile)
	path, asBase64 := strings.CutPrefix(path, includeBase64)
	if !asText && !asBase64 {
		return value, ok
	}
	if r.budget.err() != nil {
		return "", false
	}
	if !filepath.IsAbs(path) {
		path = filepath.Join(filepath.Dir(f.at.file), path)
	}
	value, err := readInclude(path, asBase64, catalog.MaxValueBytes(f.key))
	if err == nil && catalog.IsSet(f.key) {
		err = r.budget.spendManifests(value)
	} else if err == nil {
		err = r.budget.spend(value)
	}
	if err != nil {
		r.report.fault(f.at, "cannot include %s: %v", path, err)
		return "", false
	}
	return value, true
}

func readInclude(path string, asBase64 bool, limit int) (string, error) {
	// Opening a pipe or a terminal may block for ever.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return "", errors.New("it is not a regular file; check the path")
	}
	if asBase64 {
		return readWith(readBase64, path)
	}
	value, err := readWith(func(r io.Reader) (string, error) { return text.ReadUpTo(r, limit) }, path)
	if _, ok := errors.AsType[*text.EncodingError](err); ok {
		return "", fmt.Errorf("%w or use %s", err, includeBase64)
	}
	if strings.HasPrefix(value, includeFile) || strings.HasPrefix(value, includeBase64) {
		return "", errors.New("it names another file to include; name that file here")
	}
	// Editors end the last line, and no option wants that in its value.
	return strings.TrimRight(value, "\n"), err
}

// origins remembers where each value was last set, which Juju's merge does not.
type origins struct {
	bundle       origin
	applications map[string]*applicationOrigin
	machines     map[string]origin
	// machinesUnread and placementUnread are set when the machines section, or some
	// application's to, had a fault that is reported already.
	machinesUnread, placementUnread bool
	saas                            map[string]position
	// entries locates the entries of placement lists and relations by their
	// address, since equal ones may stand in several places. The merge moves
	// those lists whole and never copies them.
	entries map[*string]position
}

func newOrigins() *origins {
	return &origins{
		bundle:       newOrigin(position{}),
		applications: map[string]*applicationOrigin{},
		saas:         map[string]position{},
		entries:      map[*string]position{},
	}
}

// origin locates a mapping and its keys.
type origin struct {
	at   position
	keys map[string]position
}

func newOrigin(at position) origin { return origin{at: at, keys: map[string]position{}} }

// of locates a key, or the mapping when no document sets the key.
func (o origin) of(key string) position {
	if at, ok := o.keys[key]; ok {
		return at
	}
	return o.at
}

type applicationOrigin struct {
	origin
	options map[string]position
	// endpoints are those that bindings and exposed-endpoints name.
	endpoints []field
	// overlaid is set when an overlay adds the application.
	overlaid bool
	// builtIn is set when Coven does the application's job without its units.
	builtIn bool
	// badCharm and badCount are set when the value is already reported.
	badCharm, badCount bool
}

// The limits. Those on values and text hold for all documents together, with
// aliases expanded and files included.
const (
	maxTextBytes = 4 << 20
	maxValues    = 200_000
	maxDepth     = 32
	maxDocuments = 100
	// maxApplications bounds the search for the nearest name.
	maxApplications = 500
)

// budget counts what has been read.
type budget struct {
	values    int
	textBytes int
	// manifestBytes counts the included sets of extra manifests, which may be far larger than all else.
	manifestBytes int
}

// spendManifests is spend for an included set.
func (b *budget) spendManifests(text string) error {
	b.manifestBytes += len(text)
	return b.spend("")
}

// spend counts one value, and says which limit that passes.
func (b *budget) spend(text string) error {
	b.values++
	b.textBytes += len(text)
	return b.err()
}

func (b *budget) err() error {
	switch {
	case b.values > maxValues:
		return fmt.Errorf("the bundle expands to more than %d values; use fewer aliases", maxValues)
	case b.textBytes > maxTextBytes:
		return fmt.Errorf("the bundle expands to more than %d MiB of text; use fewer aliases and includes", maxTextBytes>>20)
	case b.manifestBytes > 2*catalog.MaxManifestBytes:
		// An overlay may replace every set, so the model's own limit is checked after the merge.
		return fmt.Errorf("the bundle includes more than %d MiB of extra manifests; include fewer", 2*catalog.MaxManifestBytes>>20)
	}
	return nil
}

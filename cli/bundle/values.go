package bundle

import (
	"errors"
	"slices"
	"strconv"
	"strings"

	"coven/shared/catalog"
	"coven/shared/spec"
	"coven/shared/suggest"
)

// yamlOptions are those whose text is itself YAML.
var yamlOptions = []string{
	catalog.OptKubeletConfig, catalog.OptProxyConfig, catalog.OptSysctl, catalog.OptAuditPolicy, catalog.OptAuditWebhook,
	catalog.OptExtraFiles, catalog.OptAddonPatches, catalog.OptRegistries,
}

// fieldReader reads the value of a YAML field, and reports one of the wrong form.
type fieldReader struct {
	report *report
	// budget counts the files that values include.
	budget *budget
}

// expect reports a field of the wrong kind. An empty one suits every kind.
func (r fieldReader) expect(f field, want kind) bool {
	got := f.value.kind
	if got == want || got == null {
		return true
	}
	fix := "check the indentation, the dashes and the space after each ':'"
	if want == scalar {
		fix = "write it on one line, with spaces between its parts"
	}
	if want == scalar && (slices.Contains(yamlOptions, f.key) || catalog.IsSet(f.key)) {
		fix = "the option takes YAML as text, so put it in quotes, or on the lines under \"" + f.key + ": |\""
	}
	r.report.fault(f.at, "%s must be %s, not %s; %s", f.key, want, got, fix)
	return false
}

func (r fieldReader) fields(f field) []field {
	r.expect(f, mapping)
	return f.value.fields
}

func (r fieldReader) text(f field) (string, bool) {
	return f.value.text, r.expect(f, scalar)
}

func (r fieldReader) word(f field) string {
	text, _ := r.text(f)
	return strings.TrimSpace(text)
}

func (r fieldReader) checkBoolean(f field) {
	booleans := []string{"", "true", "false", "yes", "no", "on", "off", "y", "n"}
	if word := r.word(f); !slices.Contains(booleans, strings.ToLower(word)) {
		r.report.fault(f.at, "%s is %q; write true or false", f.key, word)
	}
}

func (r fieldReader) unitCount(f field) (int, bool) {
	if !r.expect(f, scalar) {
		return 0, false
	}
	if f.value.kind == null {
		return 0, true
	}
	text := strings.TrimSpace(f.value.text)
	digits := strings.TrimSuffix(text, ".0")
	// Base 0 reads what YAML does, where 010 is eight; few people mean that.
	count, err := strconv.ParseInt(digits, 0, 32)
	decimal, decimalErr := strconv.ParseInt(digits, 10, 32)
	switch {
	case count < 0 || err != nil && !errors.Is(err, strconv.ErrRange):
		r.report.fault(f.at, "%s is %q; write a whole number from 0 to %d", f.key, text, spec.MaxUnits)
	case count > spec.MaxUnits:
		r.report.fault(f.at, "%s is %s and a model holds at most %d units; lower it", f.key, text, spec.MaxUnits)
	case decimalErr == nil && decimal != count:
		r.report.fault(f.at, "%s is %s, which YAML reads as %d; drop the leading zero", f.key, text, count)
	default:
		return int(count), true
	}
	return 0, false
}

// known returns the fields of n that have one of the keys. A misspelt key is reported
// and then read as the key that was meant, so that no second fault says it is missing.
func (r fieldReader) known(n *node, keys []string, where string) []field {
	var fields []field
	for _, f := range n.fields {
		if !slices.Contains(keys, f.key) {
			if r.report.tooManyFaults() {
				continue
			}
			r.report.fault(f.at, "there is no key %q %s; %s", f.key, where, suggest.Hint(f.key, keys))
			nearest, ok := suggest.Nearest(f.key, keys)
			if !ok || n.has(nearest) {
				continue
			}
			f.key = nearest
		}
		fields = append(fields, f)
	}
	return fields
}

// noEffect warns of a Juju key that Coven has no use for.
func (r fieldReader) noEffect(f field) {
	// Whether constraints count depends on the provider.
	if f.value.kind == null || f.key == keyConstraints {
		return
	}
	reason := ""
	switch f.key {
	case keySeries, keyBase, keyDefaultBase:
		reason = ": the provider chooses the operating system"
	case "channel", "revision":
		reason = ": the agents come with the coven command"
	case "resources":
		reason = ": choose a payload with --payload"
	case "expose", keyExposedEndpoints:
		reason = ": Coven manages no firewall in front of machines"
	}
	r.report.warn(f.at, "%s has no effect here%s", f.key, reason)
}

func (r fieldReader) checkAnnotations(section field) {
	for _, f := range r.fields(section) {
		r.included(f)
	}
}

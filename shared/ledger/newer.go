package ledger

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"coven/shared/catalog"
	"coven/shared/format"
	"coven/shared/spec"
)

func decodeLedger(body []byte) (Ledger, error) {
	l, unknown, err := format.Decode[Ledger](body)
	// The spec has a version of its own. A spec of another version is the cause of whatever else fails.
	var parts struct {
		Spec json.RawMessage `json:"spec"`
	}
	if (err != nil || l.Spec.APIVersion != format.Version) && format.Check(body) == nil && json.Unmarshal(body, &parts) == nil {
		if err := format.Check(parts.Spec); err != nil {
			return Ledger{}, fmt.Errorf("its spec: %w", err)
		}
	}
	l = expanded(l)
	apps := slices.AppendSeq(slices.Collect(maps.Values(l.Spec.Applications)), maps.Values(l.Held))
	for _, app := range append(apps, l.Rollout.Addons.Master, l.Rollout.Applied().Master) {
		unknown = append(unknown, unknownIn(app)...)
	}
	l.Unknown = slices.Compact(slices.Sorted(slices.Values(unknown)))
	return l, err
}

func unknownIn(app spec.Application) (unknown []string) {
	charm := catalog.ForRole(app.Role)
	if app.Role != "" && charm.Name == "" {
		return []string{"role " + string(app.Role)}
	}
	for name := range app.Options {
		if _, known := charm.Option(name); !known {
			unknown = append(unknown, "option "+name)
		}
	}
	return unknown
}

// knownPart is the application without the options that this Coven does not know.
func knownPart(app spec.Application) spec.Application {
	app.Options = maps.Clone(app.Options)
	maps.DeleteFunc(app.Options, func(name, _ string) bool {
		_, known := catalog.ForRole(app.Role).Option(name)
		return !known
	})
	return app
}

// Understood is nil if this Coven knows all of the ledger. If not, it may follow
// the ledger and pass it on, but not make the next one.
func (l Ledger) Understood() error {
	if err := format.Refuse(l.Unknown); err != nil {
		return fmt.Errorf("a newer Coven wrote the ledger: %w", err)
	}
	return nil
}

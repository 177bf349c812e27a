package unit

import (
	"context"
	"os"
	"path/filepath"
	"strings"

	"sigs.k8s.io/yaml"

	"coven/charms/dispatch/internal/hook"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/spec"
)

// secretValueKey is the key of the one value in an operator's secret.
const secretValueKey = "value"

// options is the application's configuration, as one hook read it from Juju.
type options struct {
	wanted ledger.Configuration
	// secrets holds the values that wanted refers to.
	secrets spec.Secrets
	// incomplete is set if a part of wanted could not be read, so that it must not be used.
	incomplete bool
}

func readOptions(ctx context.Context, juju *hook.Context, charm catalog.Charm) (options, error) {
	values, err := juju.Options(ctx)
	app := spec.Application{Role: charm.Role, Options: values}.WithDefaults()
	return options{wanted: ledger.Configuration{App: juju.Unit.App(), Application: app}, secrets: spec.Secrets{}}, err
}

func (o options) faults() []*spec.FieldError { return o.wanted.Check(o.wanted.App) }

// readSecrets replaces each secret option's URI with the reference to its value.
func (o *options) readSecrets(ctx context.Context, juju *hook.Context, again *rerun) (fault error) {
	for _, option := range catalog.ForRole(o.wanted.Role).Options {
		name, uri := option.Name, o.wanted.Options[option.Name]
		if !option.Secret || uri == "" {
			continue
		}
		o.wanted.Options[name] = ""
		value, err := juju.NewestSecret(ctx, uri, secretValueKey)
		value = strings.TrimRight(value, "\r\n")
		switch invalid := option.Check(value); {
		case err != nil:
			// Granting a secret brings no hook.
			again.request()
			fault = phase.Blocked("cannot read the secret of option %s: %v; run: juju grant-secret %s %s", name, err, uri, o.wanted.App)
		case value == "":
			fault = phase.Blocked("the secret of option %s has no key %q; run: juju update-secret %s %[2]s#file=FILE", name, secretValueKey, uri)
		case invalid != nil:
			fault = phase.Blocked("%v", &spec.FieldError{App: o.wanted.App, Option: name, Err: invalid})
		default:
			o.wanted.Options[name] = string(o.secrets.Add(value))
		}
	}
	o.incomplete = o.incomplete || fault != nil
	return fault
}

// publish has the application's leader offer valid options to the masters. On any
// unit it returns a blocked status for invalid ones.
func (o options) publish(ctx context.Context, juju *hook.Context, rel relations) error {
	faults := o.faults()
	var err error
	if rel.leads() && rel.home != "" {
		if err = o.writeOffer(ctx, juju, rel.home.OfApp(o.wanted.App), len(faults) == 0 && !o.incomplete); err == nil {
			err = rel.shareClaim(ctx)
		}
	}
	if err == nil && len(faults) > 0 {
		err = phase.Blocked("%v", faults[0])
	}
	return err
}

// writeOffer names this unit as the leader. Unless the options are valid, it keeps the last ones that were.
func (o options) writeOffer(ctx context.Context, juju *hook.Context, bag hook.Bag, valid bool) error {
	offered, err := offerKey.Get(ctx, bag)
	if err != nil {
		return err
	}
	if offered.Leader = juju.Unit; valid {
		defaults, err := readDefaults(juju.CharmDir)
		if err != nil {
			return err
		}
		offered.update(o.wanted.Application, defaults)
	}
	return offerKey.Set(ctx, bag, offered)
}

// update takes new options, and sets Hold if a new default is among the changes. After a
// refresh Juju gives such a default to every option that is not set, and that must start no rollout.
func (o *offer) update(app spec.Application, defaults spec.Options) {
	if o.Application != nil && !o.Application.Equal(app) {
		o.Hold = false
		before := o.Application.Complete().Options
		for name, now := range defaults {
			was, existed := o.Defaults[name]
			if !existed {
				was = before[name]
			}
			o.Hold = o.Hold || now != was && before[name] == was && app.Options[name] == now
		}
	}
	o.Application, o.Defaults = &app, defaults
}

// readDefaults reads the defaults from the charm's config.yaml, as Juju does.
func readDefaults(dir string) (spec.Options, error) {
	var config struct {
		Options map[string]struct {
			Default string `json:"default"`
		} `json:"options"`
	}
	data, err := os.ReadFile(filepath.Join(dir, "config.yaml"))
	if err == nil {
		err = yaml.Unmarshal(data, &config)
	}
	defaults := spec.Options{}
	for name, o := range config.Options {
		defaults[name] = o.Default
	}
	return defaults, err
}

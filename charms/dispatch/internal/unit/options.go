package unit

import (
	"context"
	"os"
	"path/filepath"
	"strings"

	"sigs.k8s.io/yaml"

	"coven/shared/agent/phase"
	"coven/shared/spec"
)

// secretValueKey is the key of the one value in an operator's secret.
const secretValueKey = "value"

// readSecrets replaces each secret option's URI with the reference to its value.
func (u *unit) readSecrets(ctx context.Context, _ *phase.Pass) (fault error) {
	for _, o := range u.charm.Options {
		uri := u.wanted.Options[o.Name]
		if !o.Secret || uri == "" {
			continue
		}
		u.wanted.Options[o.Name] = ""
		value, err := u.juju.NewestSecret(ctx, uri, secretValueKey)
		switch value = strings.TrimRight(value, "\r\n"); {
		case err != nil:
			// Granting a secret brings no hook.
			u.unfinished = true
			fault = phase.Blocked("cannot read the secret of option %s: %v; run: juju grant-secret %s %s", o.Name, err, uri, u.wanted.App)
		case value == "":
			fault = phase.Blocked("the secret of option %s has no key %q; run: juju update-secret %s %[2]s#file=FILE", o.Name, secretValueKey, uri)
		case o.Check(value) != nil:
			fault = phase.Blocked("%v", &spec.FieldError{App: u.wanted.App, Option: o.Name, Err: o.Check(value)})
		default:
			u.wanted.Options[o.Name] = string(u.secrets.Add(value))
		}
	}
	u.unsure = u.unsure || fault != nil
	return fault
}

// offerOptions has the leader publish the options, if they are valid.
func (u *unit) offerOptions(ctx context.Context, _ *phase.Pass) error {
	faults := u.wanted.Check(u.wanted.App)
	var err error
	if !u.leading.IsZero() && u.home != "" {
		err = u.lead(ctx, len(faults) == 0 && !u.unsure)
	}
	if err == nil && len(faults) > 0 {
		err = phase.Blocked("%v", faults[0])
	}
	return err
}

func (u *unit) lead(ctx context.Context, valid bool) error {
	bag := u.home.OfApp(u.wanted.App)
	o, err := offerKey.Get(ctx, bag)
	if err != nil {
		return err
	}
	if o.Leader = u.juju.Unit; valid {
		defaults, err := readDefaults(u.juju.CharmDir)
		if err != nil {
			return err
		}
		o.update(u.wanted.Application, defaults)
	}
	if err := offerKey.Set(ctx, bag, o); err != nil {
		return err
	}
	return u.passOnClaim(ctx)
}

// update notes whether a new default is among the changes. Juju gives it to
// every option that is not set, and it must start no rollout.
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

// readDefaults reads them where Juju does.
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

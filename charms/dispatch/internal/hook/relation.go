package hook

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"coven/shared/ledger"
)

// Relation is one relation of the unit's, such as "kube-control:7".
type Relation string

// Relations lists those of an endpoint.
func (c *Context) Relations(ctx context.Context, endpoint string) (live []Relation, err error) {
	ids, err := get[[]Relation](ctx, "relation-ids", endpoint)
	for _, id := range ids {
		if string(id) != c.broken {
			live = append(live, id)
		}
	}
	return live, err
}

// Endpoint is the unit's own end.
func (r Relation) Endpoint() string {
	endpoint, _, _ := strings.Cut(string(r), ":")
	return endpoint
}

// App returns the application at the other end.
func (r Relation) App(ctx context.Context) (string, error) {
	return get[string](ctx, "relation-list", "-r", string(r), "--app")
}

// Units lists the remote units that have joined.
func (r Relation) Units(ctx context.Context) ([]ledger.Unit, error) {
	return get[[]ledger.Unit](ctx, "relation-list", "-r", string(r))
}

// Bag names one of a relation's databags.
type Bag struct {
	relation Relation
	owner    string
	app      bool
}

// Of is a unit's bag.
func (r Relation) Of(unit ledger.Unit) Bag { return Bag{r, string(unit), false} }

// OfApp is an application's bag.
func (r Relation) OfApp(app string) Bag { return Bag{r, app, true} }

func (b Bag) args(more ...string) []string {
	args := []string{"-r", string(b.relation)}
	if b.app {
		args = append(args, "--app")
	}
	return append(args, more...)
}

// Key is a key of a databag, whose value is a T in JSON.
type Key[T any] string

// Get reads the key. If it is absent the value is zero.
func (k Key[T]) Get(ctx context.Context, b Bag) (v T, err error) {
	text, err := get[string](ctx, "relation-get", b.args(string(k), b.owner)...)
	if err != nil || text == "" {
		return v, err
	}
	if err := json.Unmarshal([]byte(text), &v); err != nil {
		return v, &UnreadableError{fmt.Errorf("cannot read %s of %s on relation %s: %w; refresh all the charms to one release", k, b.owner, b.relation, err)}
	}
	return v, nil
}

// UnreadableError is a value that its writer got wrong.
type UnreadableError struct{ error }

// Set writes the key in the unit's own bag, or in that of the application that
// it leads. Juju commits it when the hook ends well, and tells the readers only
// of a real change.
func (k Key[T]) Set(ctx context.Context, b Bag, v T) error {
	value, err := json.Marshal(v)
	if err != nil {
		return err
	}
	return b.Write(ctx, Settings{string(k): string(value)})
}

// Settings is a bag's content, for relations to charms that are not Coven's.
type Settings map[string]string

// Read returns the whole bag.
func (b Bag) Read(ctx context.Context) (Settings, error) {
	return get[Settings](ctx, "relation-get", b.args("-", b.owner)...)
}

// Write merges s into the bag.
func (b Bag) Write(ctx context.Context, s Settings) error {
	settings, err := json.Marshal(s)
	if err == nil {
		_, err = run(ctx, toolTimeout, settings, "relation-set", b.args("--file", "-")...)
	}
	return err
}

// Grant lets the units at the other end read a secret.
func (r Relation) Grant(ctx context.Context, uri string) error {
	return do(ctx, "secret-grant", uri, "--relation", string(r))
}

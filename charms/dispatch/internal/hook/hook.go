// Package hook is Juju as a charm sees it: a hook's environment and its tools.
// It uses only what Juju 3.6 and 4.0 both have.
package hook

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	"coven/shared/host"
	"coven/shared/ledger"
)

const (
	toolTimeout     = 2 * time.Minute
	downloadTimeout = time.Hour
)

// Context is one run of a hook or an action.
type Context struct {
	// One of Hook and Action is set.
	Hook, Action string
	Unit         ledger.Unit
	CharmDir     string
	Model        string
	ModelUUID    string
	Machine      string
	// Departing is the unit that leaves, in a relation-departed hook.
	Departing ledger.Unit
	// broken is the relation that a relation-broken hook is about.
	broken string
}

// FromEnvironment reads what Juju passes to dispatch.
func FromEnvironment() (*Context, error) {
	c := &Context{
		Unit:      ledger.Unit(os.Getenv("JUJU_UNIT_NAME")),
		CharmDir:  cmp.Or(os.Getenv("JUJU_CHARM_DIR"), os.Getenv("CHARM_DIR")),
		Model:     os.Getenv("JUJU_MODEL_NAME"),
		ModelUUID: os.Getenv("JUJU_MODEL_UUID"),
		Machine:   os.Getenv("JUJU_MACHINE_ID"),
		Departing: ledger.Unit(os.Getenv("JUJU_DEPARTING_UNIT")),
	}
	switch kind, name, _ := strings.Cut(os.Getenv("JUJU_DISPATCH_PATH"), "/"); kind {
	case "hooks":
		c.Hook = name
	case "actions":
		c.Action = name
	}
	if c.Unit == "" || c.CharmDir == "" || c.Hook+c.Action == "" {
		return nil, errors.New("this is no hook context; by hand, run: juju-exec -u UNIT 'JUJU_DISPATCH_PATH=hooks/update-status ./dispatch'")
	}
	if strings.HasSuffix(c.Hook, "-relation-broken") {
		c.broken = os.Getenv("JUJU_RELATION_ID")
	}
	return c, nil
}

func run(ctx context.Context, timeout time.Duration, stdin []byte, tool string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, tool, args...)
	cmd.Stdin, cmd.WaitDelay = bytes.NewReader(stdin), time.Second
	return host.Output(cmd)
}

func do(ctx context.Context, tool string, args ...string) error {
	_, err := run(ctx, toolTimeout, nil, tool, args...)
	return err
}

func get[T any](ctx context.Context, tool string, args ...string) (v T, err error) {
	out, err := run(ctx, toolTimeout, nil, tool, append([]string{"--format=json"}, args...)...)
	if err != nil {
		return v, err
	}
	if err := json.Unmarshal([]byte(out), &v); err != nil {
		return v, fmt.Errorf("cannot read what %s printed: %w", tool, err)
	}
	return v, nil
}

// texts reads an object of typed values as an operator would have typed them.
func texts(ctx context.Context, tool string) (map[string]string, error) {
	values, err := get[map[string]json.RawMessage](ctx, tool)
	texts := map[string]string{}
	for key, raw := range values {
		var text string
		if json.Unmarshal(raw, &text) != nil {
			text = string(raw)
		}
		texts[key] = text
	}
	return texts, err
}

package model

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"
)

const maxSecretSize = 1_000_000

var (
	secretKeyPattern = regexp.MustCompile(`^([a-z](?:-?[a-z0-9]){2,})$`)
	rotations        = []string{"", "never", "hourly", "daily", "weekly", "monthly", "quarterly", "yearly"}
)

// upsert is the arguments of secret-add and secret-set.
type upsert struct {
	owner, label, description, rotate, expire string
	content                                   map[string]string
}

// parseUpsert takes the content from the arguments after the first skip.
func (c *call) parseUpsert(skip int) (up upsert, err error) {
	c.flags.StringVar(&up.owner, "owner", "application", "")
	c.flags.StringVar(&up.label, "label", "", "")
	c.flags.StringVar(&up.description, "description", "", "")
	c.flags.StringVar(&up.rotate, "rotate", "", "")
	c.flags.StringVar(&up.expire, "expire", "", "")
	file := c.flags.String("file", "", "")
	if err := c.parse(skip, many); err != nil {
		return up, err
	}
	switch {
	case up.owner != "application" && up.owner != "unit":
		return up, usage("secret owner %q not valid", up.owner)
	case !slices.Contains(rotations, up.rotate):
		return up, usage("rotate policy %q not valid", up.rotate)
	}
	if up.expire, err = parseExpiry(up.expire); err != nil {
		return up, err
	}
	given, err := c.secretValues(c.args[skip:], *file)
	if err != nil {
		return up, err
	}
	if up.content, err = decodeSecret(given); err != nil {
		return up, err
	}
	for key, value := range up.content {
		c.s.leaks.protect(key, value)
	}
	return up, nil
}

func parseExpiry(text string) (string, error) {
	if text == "" {
		return "", nil
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05"} {
		if at, err := time.Parse(layout, text); err == nil {
			return at.UTC().Format(time.RFC3339), nil
		}
	}
	if d, err := time.ParseDuration(text); err == nil && d > 0 {
		return time.Now().Add(d).UTC().Format(time.RFC3339), nil
	}
	return "", usage("expire time or duration %q not valid", text)
}

// checkSecretFile refuses what Juju's agent cannot open: for secrets it neither
// reads the tool's stdin nor starts from the hook's folder.
func checkSecretFile(name string) error {
	if !path.IsAbs(name) {
		return usage("a secret's file needs an absolute path, not %q", name)
	}
	return nil
}

func (c *call) secretValues(args []string, file string) (map[string]string, error) {
	values := map[string]string{}
	for _, arg := range args {
		key, value, _ := strings.Cut(arg, "=")
		if value == "" {
			return nil, usage("key value %q not valid", arg)
		}
		key, inFile := strings.CutSuffix(key, "#file")
		if inFile {
			if err := checkSecretFile(value); err != nil {
				return nil, err
			}
			data, err := c.read(value)
			if err != nil {
				return nil, err
			}
			value = string(data)
		}
		values[key] = value
	}
	if file == "" {
		return values, nil
	}
	if err := checkSecretFile(file); err != nil {
		return nil, err
	}
	more, err := c.readMap(file)
	maps.Copy(values, more)
	return values, err
}

func decodeSecret(given map[string]string) (map[string]string, error) {
	content, size := map[string]string{}, 0
	for key, value := range given {
		key, encoded := strings.CutSuffix(key, "#base64")
		if !secretKeyPattern.MatchString(key) {
			return nil, usage("key %q not valid", key)
		}
		if encoded {
			data, err := base64.StdEncoding.DecodeString(value)
			if err != nil {
				return nil, usage("key %q: %w", key, err)
			}
			value = string(data)
		}
		content[key] = value
		size += base64.StdEncoding.EncodedLen(len(value))
	}
	if size > maxSecretSize {
		return nil, usage("secret content too large: %d bytes", size)
	}
	return content, nil
}

func (up upsert) apply(sec *secret) {
	sec.label, sec.description = cmp.Or(up.label, sec.label), cmp.Or(up.description, sec.description)
	sec.rotate, sec.expire = cmp.Or(up.rotate, sec.rotate), cmp.Or(up.expire, sec.expire)
	if len(up.content) > 0 && !maps.Equal(up.content, sec.revisions[sec.latest]) {
		sec.latest++
		sec.revisions[sec.latest] = up.content
	}
}

func secretAdd(c *call) error {
	up, err := c.parseUpsert(0)
	if err != nil {
		return err
	}
	if len(up.content) == 0 {
		return usage("missing secret value or filename")
	}
	owner := c.unit.app.name
	if up.owner == "unit" {
		owner = c.Unit
	}
	if err := c.asOwner(owner); err != nil {
		return err
	}
	sec := &secret{
		id: fmt.Sprintf("cs%018d", c.s.records.count("secret")), owner: owner,
		revisions: map[int]map[string]string{}, grants: map[grant]bool{},
	}
	up.apply(sec)
	c.secrets[sec.id] = sec
	c.answer.Stdout = []byte(c.s.records.uri(sec.id) + "\n")
	return nil
}

func secretSet(c *call) error {
	up, err := c.parseUpsert(1)
	if err != nil {
		return err
	}
	sec, err := c.edit(c.arg(0))
	if err == nil {
		up.apply(sec)
	}
	return err
}

func secretGet(c *call) error {
	label, peek, refresh := c.flags.String("label", "", ""), c.flags.Bool("peek", false, ""), c.flags.Bool("refresh", false, "")
	if err := c.parseQuery(0, 2); err != nil {
		return err
	}
	if *peek && *refresh {
		return usage("specify one of --peek or --refresh but not both")
	}
	sec, err := c.findSecret(c.arg(0), *label)
	if err != nil {
		return err
	}
	if !c.s.records.mayRead(c.unit, sec) {
		return refusal(c.unit, sec)
	}
	revision := c.track(sec, *label, *refresh)
	if *peek || *refresh {
		revision = sec.latest
	}
	content := sec.revisions[revision]
	if content == nil {
		return fmt.Errorf("secret revision %s/%d not found", sec.id, revision)
	}
	if c.arg(1) == "" {
		return c.print(content)
	}
	key, encode := strings.CutSuffix(c.arg(1), "#base64")
	value, ok := content[key]
	if !ok {
		return fmt.Errorf("secret key value %q not found", key)
	}
	if encode {
		value = base64.StdEncoding.EncodeToString([]byte(value))
	}
	return c.print(value)
}

// track returns the revision that the unit follows. Owners follow one too.
func (c *Context) track(sec *secret, label string, refresh bool) int {
	stored := c.s.records.secrets[sec.id]
	if stored == nil {
		return sec.latest
	}
	t := c.unit.tracked[sec.id]
	if t == nil {
		t = &tracking{revision: stored.latest}
		c.unit.tracked[sec.id] = t
	}
	t.label = cmp.Or(label, t.label)
	if refresh {
		t.revision = stored.latest
		c.refreshed[sec.id] = sec.latest
	}
	return t.revision
}

func secretRemove(c *call) error {
	revision := c.flags.Int("revision", 0, "")
	if err := c.parse(1, 1); err != nil {
		return err
	}
	sec, err := c.edit(c.arg(0))
	if err != nil {
		return err
	}
	delete(sec.revisions, *revision)
	if *revision == 0 || len(sec.revisions) == 0 {
		c.secrets[sec.id] = nil
	}
	return nil
}

func secretGrant(c *call) error {
	chosen, name := c.relationFlag(), c.flags.String("unit", "", "")
	if err := c.parse(1, 1); err != nil {
		return err
	}
	r, err := chosen()
	if err != nil {
		return err
	}
	remote := r.remote(c.unit.app).name
	if *name != "" && appOf(*name) != remote {
		return usage("cannot specify unit %q in relation to application %q", *name, remote)
	}
	sec, err := c.edit(c.arg(0))
	if err == nil && !sec.grants[grant{r, remote}] {
		sec.grants[grant{r, cmp.Or(*name, remote)}] = true
	}
	return err
}

func secretRevoke(c *call) error {
	chosen, app, name := c.relationFlag(), c.flags.String("app", "", ""), c.flags.String("unit", "", "")
	if err := c.parse(1, 1); err != nil {
		return err
	}
	subject := cmp.Or(*name, *app)
	if subject == "" {
		r, err := chosen()
		if err != nil {
			return err
		}
		subject = r.remote(c.unit.app).name
	}
	sec, err := c.edit(c.arg(0))
	if err != nil {
		return err
	}
	for g := range sec.grants {
		if g.subject == subject {
			sec.grants[g] = false
		}
	}
	return nil
}

// manages reports whether the secret's metadata is the unit's to see.
func (c *Context) manages(sec *secret) bool {
	return sec.owner == c.Unit || sec.owner == c.unit.app.name && c.leads()
}

func secretIDs(c *call) error {
	if err := c.parseQuery(0, 0); err != nil {
		return err
	}
	own := c.allSecrets()
	maps.DeleteFunc(own, func(_ string, sec *secret) bool { return !c.manages(sec) })
	return c.print(sortedKeys(own))
}

type secretInfo struct {
	Revision    int    `json:"revision"`
	Label       string `json:"label"`
	Owner       string `json:"owner"`
	Description string `json:"description,omitempty"`
	Rotation    string `json:"rotation,omitempty"`
	Expiry      string `json:"expiry,omitempty"`
}

func secretInfoGet(c *call) error {
	label := c.flags.String("label", "", "")
	if err := c.parseQuery(0, 1); err != nil {
		return err
	}
	if *label != "" && c.arg(0) != "" {
		return usage("specify either a secret URI or label but not both")
	}
	sec, err := c.findSecret(c.arg(0), *label)
	if err != nil {
		return err
	}
	if !c.manages(sec) {
		return errors.New("secret not found")
	}
	info := secretInfo{sec.latest, sec.label, "application", sec.description, sec.rotate, sec.expire}
	if sec.owner == c.Unit {
		info.Owner = "unit"
	}
	return c.print(map[string]secretInfo{sec.id: info})
}

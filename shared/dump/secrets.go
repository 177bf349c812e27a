package dump

import (
	"encoding/base64"
	"encoding/json"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"coven/shared/catalog"
	"coven/shared/host"
)

// maxSecretBytes is above Kubernetes' limit on a Secret, and Coven's on a request.
const maxSecretBytes = 2 << 20

// secretSource says where a machine has secrets, and how each file holds them.
type secretSource struct {
	patterns []string
	learn    func(*Redactor, string)
}

// unitSecrets covers all units of the machine, since they share its journal.
var unitSecrets = []secretSource{
	{[]string{host.StateRoot + "/*/vault/*.json"}, func(r *Redactor, text string) { r.stored(text, r.option) }},
	{[]string{host.StateRoot + "/*/key.json"}, func(r *Redactor, text string) { r.stored(text, r.encoded) }},
	{[]string{
		host.StateRoot + "/*/enrolment.json", host.StateRoot + "/*/secrets.json", host.StateRoot + "/*/credentials/*.json",
		host.StateRoot + "/*/staging/*.json", host.StateRoot + "/*/data/identity.json", host.StateRoot + "/juju-*/*.json", host.ConfigDir + "/ceph-*.json",
	}, (*Redactor).state},
	{[]string{
		kubeDir + "/*.conf", kubeDir + "/pki/*.key", kubeDir + "/pki/etcd/*.key", kubeletDir + "/pki/*.key", host.StateRoot + "/*/kubeconfig",
	}, (*Redactor).keys},
}

var podSecrets = []secretSource{
	{[]string{kubeletDir + "/pods/*/volumes/kubernetes.io~secret/*/..data/*"}, (*Redactor).mounted},
	{[]string{kubeletDir + "/pods/*/volumes/kubernetes.io~projected/*/..data/token"}, (*Redactor).Add},
}

// Redactor returns one that knows the machine's secrets.
func (m Machine) Redactor() *Redactor {
	r := new(Redactor)
	m.teach(r, slices.Concat(unitSecrets, podSecrets))
	return r
}

func (m Machine) teach(r *Redactor, sources []secretSource) {
	for _, source := range sources {
		for _, path := range m.glob(source.patterns...) {
			// A pod's files go with it, and a folder holds no text.
			if text, _, err := m.tail(path, maxSecretBytes); err == nil {
				source.learn(r, text)
			}
		}
	}
}

// stored learns the one value of a stored file, or the words of a damaged one.
func (r *Redactor) stored(text string, learn func(string)) {
	var file struct{ Data string }
	if json.Unmarshal([]byte(text), &file) != nil {
		r.words(text)
	}
	learn(file.Data)
}

var stateSecret = regexp.MustCompile(`(?i)^(gossip-?key|model-?seed|encryption-?key|key|keys|secrets)$`)

// state learns the secret fields of a stored file.
func (r *Redactor) state(text string) {
	var tree any
	if json.Unmarshal([]byte(text), &tree) != nil {
		r.words(text)
	}
	walk(tree, false, stateSecret, func(value string, secret bool) {
		// kubeadm's output is kept in base64, with keys that are never installed.
		if raw, err := base64.StdEncoding.DecodeString(value); err == nil {
			r.keys(string(raw))
		}
		if r.keys(value); secret {
			r.encoded(value)
		}
	})
}

// encoded learns a value, and what it stands for if it is base64.
func (r *Redactor) encoded(value string) {
	r.Add(value)
	if raw, err := base64.StdEncoding.DecodeString(value); err == nil {
		r.Add(string(raw))
	}
}

var encodedPEM = regexp.MustCompile(`LS0tLS1CRUdJTi[A-Za-z0-9+/=]+`)

// keys learns each line of the private keys in a text, be they PEM or that in base64.
func (r *Redactor) keys(text string) {
	for _, encoded := range encodedPEM.FindAllString(text, -1) {
		// What comes before damage is still decoded.
		raw, _ := base64.StdEncoding.DecodeString(encoded)
		text += "\n" + string(raw)
	}
	for _, key := range privateKey.FindAllStringSubmatch(text, -1) {
		for line := range strings.FieldsSeq(key[1]) {
			if len(line) >= minWord {
				r.Add(line)
			}
		}
	}
}

// option learns the value of a secret option, and the secrets inside it.
func (r *Redactor) option(value string) {
	r.Add(value)
	if proxy, err := catalog.ParseProxyURL(value); err == nil {
		r.passwords(proxy)
	}
	if registries, err := catalog.ParseRegistries(value); err == nil {
		for _, registry := range registries {
			r.Add(registry.Password)
			r.Add(registry.Username + ":" + registry.Password)
			r.keys(registry.Key)
		}
		return
	}
	if files, err := catalog.ParseFiles(value); err == nil {
		for _, content := range files {
			r.file(content)
		}
		return
	}
	r.file(value)
}

// documentSecret matches the fields of YAML that hold secrets: a Secret's, a kubeconfig's, and the like.
var documentSecret = regexp.MustCompile(`(?i)^(stringData|auth)$|_secret$|` + secretNames + `$`)

// file learns a secret file. Of YAML it takes only what may be secret, since
// the rest is words such as kube-system.
func (r *Redactor) file(text string) {
	r.Add(text)
	r.keys(text)
	r.passwords(text)
	r.words(text)
	documents, err := catalog.Documents(text)
	structured := err == nil
	for _, document := range documents {
		var tree map[string]any
		if json.Unmarshal(document, &tree) != nil {
			structured = false
		}
		walk(tree, false, documentSecret, func(value string, secret bool) {
			if secret {
				r.encoded(value)
			}
		})
		r.secretObjects(tree)
	}
	for line := range strings.Lines(text) {
		if line = strings.TrimSpace(line); !structured && len(line) >= minWord && !strings.HasPrefix(line, "-----") {
			r.Add(line)
			// A file of static tokens has each first on its line, and one of settings after a name.
			first, _, _ := strings.Cut(line, ",")
			_, setting, _ := strings.Cut(line, "=")
			for _, piece := range []string{first, strings.Trim(setting, ` "'`)} {
				if len(piece) >= minWord {
					r.Add(piece)
				}
			}
		}
	}
}

// secretObjects learns the files in a manifest of a Secret, or of a list that has some.
func (r *Redactor) secretObjects(tree map[string]any) {
	items, _ := tree["items"].([]any)
	for _, item := range items {
		object, _ := item.(map[string]any)
		r.secretObjects(object)
	}
	if tree["kind"] != "Secret" {
		return
	}
	walk(tree["stringData"], true, documentSecret, func(value string, _ bool) { r.mounted(value) })
	walk(tree["data"], true, documentSecret, func(value string, _ bool) {
		r.encoded(value)
		if plain, err := base64.StdEncoding.DecodeString(value); err == nil {
			r.mounted(string(plain))
		}
	})
}

// maxMountedBytes keeps pods' large Secrets from filling the agent's memory with their forms.
const maxMountedBytes = 16 << 10

// mounted learns a file of a pod's Secret.
func (r *Redactor) mounted(text string) {
	if len(text) > maxMountedBytes {
		r.keys(text)
		r.passwords(text)
		return
	}
	r.file(text)
}

// typedPassword also matches one with a slash that is not escaped. That breaks its URL, so an error quotes it.
var typedPassword = regexp.MustCompile(`(://[^/\s:@"]*:)([^\s"]+)@`)

// passwords learns those of the URLs in a text.
func (r *Redactor) passwords(text string) {
	for _, match := range append(urlPassword.FindAllStringSubmatch(text, -1), typedPassword.FindAllStringSubmatch(text, -1)...) {
		r.Add(match[2])
		if plain, err := url.PathUnescape(match[2]); err == nil {
			r.Add(plain)
		}
	}
}

// minWord is the length from which a piece of a secret counts as one.
const minWord = 8

// words learns those of a text that look generated: long, and with digits.
func (r *Redactor) words(text string) {
	apart := func(c rune) bool { return unicode.IsSpace(c) || strings.ContainsRune(`"',:;=@{}[]\`, c) }
	for word := range strings.FieldsFuncSeq(text, apart) {
		if len(word) >= 2*minWord && strings.ContainsAny(word, "0123456789") && !strings.Contains(word, ".") {
			r.Add(word)
		}
	}
}

// walk visits the strings of decoded JSON. One is secret if it is under a field that names matches.
func walk(tree any, secret bool, names *regexp.Regexp, visit func(value string, secret bool)) {
	switch tree := tree.(type) {
	case string:
		visit(tree, secret)
	case []any:
		for _, item := range tree {
			walk(item, secret, names, visit)
		}
	case map[string]any:
		for name, item := range tree {
			// A variable of a pod has its name beside its value.
			if variable, ok := tree["name"].(string); ok && name == "value" {
				name = variable
			}
			// Other mappings, like a volume's serviceAccountToken, only describe a secret.
			_, text := item.(string)
			holds := text || slices.Contains([]string{"stringData", "keys", "secrets"}, name)
			walk(item, secret || holds && names.MatchString(name), names, visit)
		}
	}
}

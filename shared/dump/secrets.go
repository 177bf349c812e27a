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

// maxSecretBytes is above Kubernetes' limit on a Secret.
const maxSecretBytes = 2 << 20

// secretSource says where a machine has secrets, and how each file holds them.
type secretSource struct {
	patterns []string
	add      func(*Redactor, string)
}

// unitSecrets covers all units of the machine, since they share its journal.
var unitSecrets = []secretSource{
	{[]string{host.StateRoot + "/*/key.json"}, func(r *Redactor, text string) { r.addStoredValue(text, r.addBase64) }},
	{[]string{
		host.StateRoot + "/*/enrolment.json", host.StateRoot + "/*/secrets.json", host.StateRoot + "/*/credentials/*.json",
		host.StateRoot + "/*/staging/*.json", host.StateRoot + "/*/data/identity.json", host.StateRoot + "/juju-*/*.json", host.ConfigDir + "/ceph-*.json",
	}, (*Redactor).addStateFile},
	{[]string{
		kubeDir + "/*.conf", kubeDir + "/pki/*.key", kubeDir + "/pki/etcd/*.key", kubeletDir + "/pki/*.key", host.StateRoot + "/*/kubeconfig",
		host.StateRoot + "/*/monitoring/*/*.key", host.StateRoot + "/*/users/*/kubeconfig",
	}, (*Redactor).addPrivateKeys},
}

var podSecrets = []secretSource{
	{[]string{kubeletDir + "/pods/*/volumes/kubernetes.io~secret/*/..data/*"}, (*Redactor).addPodSecret},
	{[]string{kubeletDir + "/pods/*/volumes/kubernetes.io~projected/*/..data/token"}, (*Redactor).Add},
}

// Redactor returns a Redactor that knows the machine's secrets.
func (m Machine) Redactor() *Redactor {
	r := new(Redactor)
	m.loadVaults(r, nil)
	m.loadSecrets(r, slices.Concat(unitSecrets, podSecrets))
	return r
}

func (m Machine) loadSecrets(r *Redactor, sources []secretSource) {
	for _, source := range sources {
		for _, path := range m.glob(source.patterns...) {
			// Errors are expected: a pod's files are deleted with it, and a pattern may match a folder.
			if text, _, err := m.tail(path, maxSecretBytes); err == nil {
				source.add(r, text)
			}
		}
	}
}

// addStoredValue passes the string in a stored file to add. Of a damaged file it adds whatever looks like a token.
func (r *Redactor) addStoredValue(text string, add func(string)) {
	var file struct{ Data string }
	if json.Unmarshal([]byte(text), &file) != nil {
		r.addTokens(text)
	}
	add(file.Data)
}

var stateSecret = regexp.MustCompile(`(?i)^(gossip-?key|model-?seed|encryption-?key|key|keys|secrets)$`)

// addStateFile adds the secret fields of a stored file.
func (r *Redactor) addStateFile(text string) {
	var tree any
	if json.Unmarshal([]byte(text), &tree) != nil {
		r.addTokens(text)
	}
	walk(tree, false, stateSecret, func(value string, secret bool) {
		// kubeadm's output is kept in base64, with keys that are never installed.
		if raw, err := base64.StdEncoding.DecodeString(value); err == nil {
			r.addPrivateKeys(string(raw))
		}
		if r.addPrivateKeys(value); secret {
			r.addBase64(value)
		}
	})
}

// addBase64 adds a value, and its decoded form if it is base64.
func (r *Redactor) addBase64(value string) {
	r.Add(value)
	if raw, err := base64.StdEncoding.DecodeString(value); err == nil {
		r.Add(string(raw))
	}
}

var encodedPEM = regexp.MustCompile(`LS0tLS1CRUdJTi[A-Za-z0-9+/=]+`)

// addPrivateKeys adds each line of the private keys in a text, whether they are PEM or base64-encoded PEM.
func (r *Redactor) addPrivateKeys(text string) {
	for _, encoded := range encodedPEM.FindAllString(text, -1) {
		// On an error, the part before the bad character is still decoded.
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

// addOption adds the value of a secret option, and the secrets inside it.
func (r *Redactor) addOption(value string) {
	if isLargeSet(value) {
		r.addLargeSet(value)
		return
	}
	r.Add(value)
	if proxy, err := catalog.ParseProxyURL(value); err == nil {
		r.addURLPasswords(proxy)
	}
	if store, err := catalog.ParseStoreCredentials(value); err == nil {
		r.Add(store.SecretKey)
		r.Add(store.SessionToken)
	}
	if registries, err := catalog.ParseRegistries(value); err == nil {
		for _, registry := range registries {
			r.Add(registry.Password)
			r.Add(registry.Username + ":" + registry.Password)
			r.addPrivateKeys(registry.Key)
		}
		return
	}
	if files, err := catalog.ParseFiles(value); err == nil {
		for _, content := range files {
			r.addFile(content)
		}
		return
	}
	r.addFile(value)
}

// documentSecret matches the fields of YAML that hold secrets: a Secret's, a kubeconfig's, and the like.
var documentSecret = regexp.MustCompile(`(?i)^(stringData|auth)$|_secret$|` + secretNames + `$`)

// addFile adds a secret file. From YAML it takes only the fields that may be secret, since the rest is common
// words such as kube-system.
func (r *Redactor) addFile(text string) {
	r.Add(text)
	r.addPrivateKeys(text)
	r.addURLPasswords(text)
	r.addTokens(text)
	structured := r.addDocuments(text)
	for line := range strings.Lines(text) {
		if line = strings.TrimSpace(line); !structured && len(line) >= minWord && !strings.HasPrefix(line, "-----") {
			r.Add(line)
			// In a static token file the token is the first field of a line. In a settings file it follows "=".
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

// addDocuments adds the secret fields of YAML documents, and reports whether the text is such.
func (r *Redactor) addDocuments(text string) (structured bool) {
	documents, err := catalog.Documents(text)
	structured = err == nil
	for _, document := range documents {
		var tree map[string]any
		if json.Unmarshal(document, &tree) != nil {
			structured = false
		}
		walk(tree, false, documentSecret, func(value string, secret bool) {
			if secret {
				r.addBase64(value)
			}
		})
		r.addSecretObjects(tree)
	}
	return structured
}

// addSecretObjects adds the files in a manifest of a Secret, or of a list that has some.
func (r *Redactor) addSecretObjects(tree map[string]any) {
	items, _ := tree["items"].([]any)
	for _, item := range items {
		object, _ := item.(map[string]any)
		r.addSecretObjects(object)
	}
	if tree["kind"] != "Secret" {
		return
	}
	walk(tree["stringData"], true, documentSecret, func(value string, _ bool) { r.addPodSecret(value) })
	walk(tree["data"], true, documentSecret, func(value string, _ bool) {
		r.addBase64(value)
		if plain, err := base64.StdEncoding.DecodeString(value); err == nil {
			r.addPodSecret(string(plain))
		}
	})
}

// maxMountedBytes bounds the pod Secrets that are added whole. Each is kept in several encodings, which takes memory.
const maxMountedBytes = 16 << 10

// addPodSecret adds a file of a pod's Secret.
func (r *Redactor) addPodSecret(text string) {
	if len(text) > maxMountedBytes {
		r.addPrivateKeys(text)
		r.addURLPasswords(text)
		return
	}
	r.addFile(text)
}

// typedPassword also matches a password with an unescaped slash. Such a URL does not parse, so an error message
// may quote it.
var typedPassword = regexp.MustCompile(`(://[^/\s:@"]*:)([^\s"]+)@`)

// addURLPasswords adds the passwords of the URLs in a text.
func (r *Redactor) addURLPasswords(text string) {
	for _, match := range append(urlPassword.FindAllStringSubmatch(text, -1), typedPassword.FindAllStringSubmatch(text, -1)...) {
		r.Add(match[2])
		if plain, err := url.PathUnescape(match[2]); err == nil {
			r.Add(plain)
		}
	}
}

// minWord is the length from which a piece of a secret counts as one.
const minWord = 8

// addTokens adds the words of a text that look generated: long, and with digits.
func (r *Redactor) addTokens(text string) {
	apart := func(c rune) bool { return unicode.IsSpace(c) || strings.ContainsRune(`"',:;=@{}[]\`, c) }
	for word := range strings.FieldsFuncSeq(text, apart) {
		if len(word) >= 2*minWord && strings.ContainsAny(word, "0123456789") && !strings.Contains(word, ".") {
			r.Add(word)
		}
	}
}

// walk visits the strings of decoded JSON. A string is secret if it is under a field whose name matches names.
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
			// A pod's environment variable is {name, value}, so its value is judged by its name.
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

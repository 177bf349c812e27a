package dump

import (
	"cmp"
	"encoding/base64"
	"encoding/hex"
	"maps"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"coven/shared/host"
)

// Redacted stands where a secret was.
const Redacted = "[redacted]"

// minSecret is the length below which a value would match all over any text.
const minSecret = 4

// Redactor removes from a text the secrets that were added to it, and anything that looks like a secret. Its zero
// value removes only the latter.
type Redactor struct {
	// shortest, if set, takes the place of minSecret.
	shortest int
	known    map[string]bool
	replacer *strings.Replacer
}

// Add has a value redacted: as it is, quoted, and in the encodings that logs use.
func (r *Redactor) Add(value string) {
	trimmed := strings.TrimSpace(value)
	if len(trimmed) < max(minSecret, r.shortest) {
		return
	}
	if r.known == nil {
		r.known = map[string]bool{}
	}
	r.replacer = nil
	quoted := strconv.Quote(trimmed)
	for _, form := range []string{trimmed, quoted[1 : len(quoted)-1], url.QueryEscape(trimmed), url.PathEscape(trimmed), hex.EncodeToString([]byte(trimmed))} {
		r.known[form] = true
	}
	for _, encoding := range []*base64.Encoding{base64.StdEncoding, base64.URLEncoding} {
		r.known[encoding.EncodeToString([]byte(value))] = true
		// Inside a longer text, base64 gives a value one of three forms.
		for skip := range 3 {
			if rest := trimmed[skip:]; len(rest) >= 6 {
				r.known[encoding.EncodeToString([]byte(rest[:len(rest)/3*3]))] = true
			}
		}
	}
}

// shape matches one kind of secret. The text of the pattern's first group is kept.
type shape struct {
	// hints are in lower case. The pattern is slow, so it runs only on lines that contain a hint.
	hints   []string
	pattern *regexp.Regexp
}

const secretNames = `(?:password|passwd|passphrase|token|(?:client|shared)[-_]?secret|(?:secret|access|api|private)[-_]?key|key-data)`

var (
	nameHints = []string{"passw", "passphrase", "token", "secret", "key"}
	shapes    = []shape{
		// A key whose end is missing.
		{[]string{"private key-----"}, regexp.MustCompile(`()-----BEGIN [A-Z0-9 ]*PRIVATE KEY-----.*`)},
		// PEM in base64, as in a kubeconfig.
		{[]string{"ls0tls1crudjti"}, regexp.MustCompile(`()LS0tLS1CRUdJTi[A-Za-z0-9+/=]+`)},
		// A service account's token.
		{[]string{"eyj"}, regexp.MustCompile(`()eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*`)},
		// Such a token in base64, as in a Secret. Its file may be gone from the machine by now.
		{[]string{"zxlk"}, regexp.MustCompile(`()ZXlK[A-Za-z0-9+/]{40,}=*`)},
		// A private key of age.
		{[]string{"age-secret-key-"}, regexp.MustCompile(`()AGE-SECRET-KEY-(?:PQ-)?1[0-9A-Z]{20,}`)},
		// A Ceph key.
		{[]string{"=="}, regexp.MustCompile(`()AQ[A-Za-z0-9+/]{36}==`)},
		// A password can be guessed from its digest.
		{[]string{"secret-sha256:"}, regexp.MustCompile(`(secret-sha256:)[0-9a-f]+`)},
		{[]string{"basic ", "bearer "}, regexp.MustCompile(`\b((?:Basic|Bearer) )[\w+/=.~-]{8,}`)},
		{nameHints, regexp.MustCompile(`(?i)(` + secretNames + `\\?"?\s*[:=]\s*\\?")(?:[^"\\]|\\[^"])+`)},
		{nameHints, regexp.MustCompile(`(?i)(` + secretNames + `='?|(?:password|passphrase|key-data): +'?|^\s*token: +'?)[^\s"'\\&]+`)},
	}
	privateKey  = regexp.MustCompile(`(?s)-----BEGIN [A-Z0-9 ]*PRIVATE KEY-----(.*?)-----END [A-Z0-9 ]*PRIVATE KEY-----`)
	urlPassword = regexp.MustCompile(`(://[^/\s:@"]*:)([^/\s"]+)@`)
	pemLine     = regexp.MustCompile(`^[A-Za-z0-9+/=]{64,76}$`)
)

// Text returns text without its secrets.
func (r *Redactor) Text(text string) string {
	if r.replacer == nil {
		var pairs []string
		// Longest first, because of two values that start at one place, the replacer picks the first listed.
		for _, value := range slices.SortedFunc(maps.Keys(r.known), func(a, b string) int { return cmp.Compare(len(b), len(a)) }) {
			pairs = append(pairs, value, Redacted)
		}
		r.replacer = strings.NewReplacer(pairs...)
	}
	text = r.replacer.Replace(text)
	if strings.Contains(text, "PRIVATE KEY-----") {
		text = privateKey.ReplaceAllLiteralString(text, Redacted)
	}
	var out strings.Builder
	for line := range strings.Lines(text) {
		out.WriteString(redactShapes(line))
	}
	return out.String()
}

func redactShapes(line string) string {
	lower := strings.ToLower(line)
	for _, s := range shapes {
		if slices.ContainsFunc(s.hints, func(hint string) bool { return strings.Contains(lower, hint) }) {
			line = s.pattern.ReplaceAllString(line, "${1}"+Redacted)
		}
	}
	if strings.Contains(line, "@") {
		line = urlPassword.ReplaceAllString(line, "${1}"+Redacted+"@")
	}
	// A log has a PEM key one line at a time, and may have lost its BEGIN line. Requiring a capital letter spares hex digests.
	body := strings.TrimRight(line, "\r\n")
	if last := body[strings.LastIndexAny(body, " \t")+1:]; pemLine.MatchString(last) && last != strings.ToLower(last) {
		line = strings.Replace(line, last, Redacted, 1)
	}
	return line
}

// MessageRedactor takes the machine's secret options and the cluster's keys out
// of a status message, which may quote a failing program. Its zero value is ready.
type MessageRedactor struct {
	mu       sync.Mutex
	redactor *Redactor
	// changed has the modification times of the files that redactor's secrets came from.
	changed []time.Time
	vaults  vaultFiles
}

// Text returns a message without its secrets.
func (m *MessageRedactor) Text(message string) string {
	m.mu.Lock()
	defer m.mu.Unlock()
	machine := Machine{Root: "/"}
	var changed []time.Time
	for _, path := range machine.glob(host.StateRoot+"/*/vault", host.StateRoot+"/*/secrets.json") {
		if info, err := os.Stat(path); err == nil {
			changed = append(changed, info.ModTime())
		}
	}
	if m.redactor == nil || !slices.Equal(changed, m.changed) {
		// A shorter secret, such as the user name "node", would blank out Coven's own words.
		m.redactor, m.changed = &Redactor{shortest: minWord}, changed
		m.vaults = machine.loadVaults(m.redactor, m.vaults)
		machine.loadSecrets(m.redactor, unitSecrets)
	}
	return m.redactor.Text(message)
}

// RedactOutput returns a program's output without any secret that the machine holds, however short.
func RedactOutput(words string) string { return Machine{Root: "/"}.Redactor().Text(words) }

package model

import (
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"strings"
)

const (
	// shortestSecret keeps values that occur by chance out of the search.
	shortestSecret = 8
	privateKeyMark = "PRIVATE KEY-----"
)

var privateKeyForms = forms(privateKeyMark)

// leaks finds secrets in text that others can see. It keeps the text, since a
// value may be shown first and put in a secret later.
type leaks struct {
	report func(string)
	// texts says where each text was seen, and needles what each form is of.
	texts, needles map[string]string
}

func (l leaks) check(where, text string) {
	if _, seen := l.texts[text]; seen {
		return
	}
	l.texts[text] = where
	for _, form := range privateKeyForms {
		if strings.Contains(text, form) {
			l.report("a private key is in " + where)
			return
		}
	}
	for form, what := range l.needles {
		if strings.Contains(text, form) {
			l.report(what + " is in " + where)
			return
		}
	}
}

func (l leaks) protect(key, value string) {
	if value = strings.TrimSpace(value); len(value) < shortestSecret || l.needles[value] != "" {
		return
	}
	what := fmt.Sprintf("the value of secret key %q", key)
	for _, form := range forms(value) {
		l.needles[form] = what
		for text, where := range l.texts {
			if strings.Contains(text, form) {
				l.report(what + " is in " + where)
			}
		}
	}
}

// forms returns value as it is, in hex, and as it looks at each of the three
// offsets within base64 text.
func forms(value string) []string {
	all := []string{value, hex.EncodeToString([]byte(value))}
	for offset := range 3 {
		shifted := append(make([]byte, offset), value...)
		// The characters at both ends also depend on the neighbouring bytes.
		first, last := (offset*8+5)/6, len(shifted)*8/6
		std, url := base64.RawStdEncoding.EncodeToString(shifted)[first:last], base64.RawURLEncoding.EncodeToString(shifted)[first:last]
		if all = append(all, std); url != std {
			all = append(all, url)
		}
	}
	return all
}

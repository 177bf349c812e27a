package dump

import (
	"maps"
	"regexp"

	"coven/shared/catalog"
	"coven/shared/host"
)

// maxVaultBytes is above the size of any value in a vault, with JSON's escapes.
const maxVaultBytes = 6*catalog.MaxSetBytes + 1024

// vaultFiles holds the secrets of each file in the machine's vaults, by its path. The path has the digest of the value.
type vaultFiles map[string]*Redactor

// loadVaults adds the secret options of all the machine's units. It reads only the files that an earlier call has not.
func (m Machine) loadVaults(r *Redactor, earlier vaultFiles) vaultFiles {
	if r.known == nil {
		r.known = map[string]bool{}
	}
	files := vaultFiles{}
	for _, path := range m.glob(host.StateRoot + "/*/vault/*.json") {
		secrets := earlier[path]
		if secrets != nil {
			files[path] = secrets
		} else {
			text, _, err := m.tail(path, maxVaultBytes)
			if err != nil {
				// The file was pruned meanwhile.
				continue
			}
			secrets = &Redactor{shortest: r.shortest}
			secrets.addStoredValue(text, func(value string) {
				// A damaged file gives no value, and is read again once it has been repaired.
				if secrets.addOption(value); value != "" {
					files[path] = secrets
				}
			})
		}
		maps.Copy(r.known, secrets.known)
	}
	r.replacer = nil
	return files
}

// maxWholeBytes bounds the manifests that count as a secret as a whole. Each secret is kept in several encodings, which takes memory.
const maxWholeBytes = 64 << 10

// isLargeSet reports whether a value is a large set of extra manifests, by its first object.
func isLargeSet(value string) bool {
	if len(value) <= maxWholeBytes {
		return false
	}
	for _, document := range catalog.SplitManifests(value) {
		if objects, err := catalog.ParseManifests(document); err != nil || len(objects) > 0 {
			return err == nil
		}
	}
	return false
}

var (
	secretKind     = regexp.MustCompile(`kind["']?\s*:\s*["']?Secret\b`)
	definitionKind = regexp.MustCompile(`(?m)^kind: CustomResourceDefinition$`)
)

// addLargeSet adds the secrets inside a set. Nearly all of such a set is definitions, which hold none, and it leaves those unparsed.
func (r *Redactor) addLargeSet(value string) {
	for _, document := range catalog.SplitManifests(value) {
		if definitionKind.MatchString(document) {
			continue
		}
		r.addPrivateKeys(document)
		r.addURLPasswords(document)
		if len(document) <= maxWholeBytes || secretKind.MatchString(document) {
			r.addDocuments(document)
		}
	}
}

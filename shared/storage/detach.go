package storage

import (
	"net/netip"
	"strings"
)

const addressesKey = "nodeAddresses"

// DetachSecrets puts a node's addresses in the secrets of a request to detach a volume. CSI gives that request no other free field.
func DetachSecrets(addresses ...netip.Addr) map[string]string {
	var texts []string
	for _, a := range addresses {
		texts = append(texts, a.String())
	}
	return map[string]string{addressesKey: strings.Join(texts, " ")}
}

// DetachAddresses is the reverse of DetachSecrets.
func DetachAddresses(secrets map[string]string) (addresses []netip.Addr, err error) {
	for text := range strings.FieldsSeq(secrets[addressesKey]) {
		a, err := netip.ParseAddr(text)
		if err != nil {
			return nil, err
		}
		addresses = append(addresses, a)
	}
	return addresses, nil
}

package remote

import (
	"crypto/ed25519"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	sshkeys "golang.org/x/crypto/ssh"

	"coven/cli/provider/ssh"
	"coven/shared/host"
)

// identityFile is the key that the machines of providers' programs let in.
const identityFile = "id_ed25519"

func (st Store) pinHostKeys(id string, keys []string) error {
	var lines []byte
	for _, text := range keys {
		key, _, _, _, err := sshkeys.ParseAuthorizedKey([]byte(text))
		if err != nil {
			return fmt.Errorf("%.40q is not a host key: %w", text, err)
		}
		lines = fmt.Appendf(lines, "%s %s", ssh.HostKeyAlias, sshkeys.MarshalAuthorizedKey(key))
	}
	if lines == nil {
		return nil
	}
	return host.Secret(st.path(knownHostsFile(id)), lines).Write()
}

// authorizedKey returns the public half of the model's key, which it makes if need be.
func (st Store) authorizedKey() (string, error) {
	st.keyLock.Lock()
	defer st.keyLock.Unlock()
	data, err := os.ReadFile(st.path(identityFile))
	if errors.Is(err, fs.ErrNotExist) {
		var block *pem.Block
		_, key, _ := ed25519.GenerateKey(nil) // The system's randomness never fails.
		if block, err = sshkeys.MarshalPrivateKey(key, ""); err == nil {
			data = pem.EncodeToMemory(block)
			err = host.Secret(st.path(identityFile), data).Write()
		}
	}
	if err != nil {
		return "", err
	}
	signer, err := sshkeys.ParsePrivateKey(data)
	if err != nil {
		return "", fmt.Errorf("cannot read %s: %w", st.path(identityFile), err)
	}
	return strings.TrimSpace(string(sshkeys.MarshalAuthorizedKey(signer.PublicKey()))), nil
}

func knownHostsFile(id string) string {
	return filepath.Join(recordsDir, filepath.Base(id)+".known_hosts")
}

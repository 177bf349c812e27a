package backup

import (
	"bytes"
	"encoding/base64"
	"testing"

	"coven/shared/host"
	"coven/shared/spec"
	"coven/test/formats"
)

func TestFormats(t *testing.T) {
	formats.Document[Manifest](t, "backup-manifest")
}

func TestAFrozenBackupOpens(t *testing.T) {
	data, err := base64.StdEncoding.DecodeString(string(host.Content(formats.Path("backup.base64"))))
	must(t, err)
	var snapshot bytes.Buffer
	b, err := Read(put(t, data), passphrase, &snapshot)
	must(t, err)
	if b.Saved.Model != "shop" || b.Vault[spec.RefOf("swordfish")] != "swordfish" || string(b.Secrets.PKI["ca.key"]) != "authority" ||
		!bytes.HasPrefix(snapshot.Bytes(), make([]byte, pageBytes)) {
		t.Errorf("read %+v, and %d bytes of etcd's", b.Contents, snapshot.Len())
	}
}

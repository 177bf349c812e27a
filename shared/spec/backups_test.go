package spec

import (
	"fmt"
	"strings"
	"testing"

	"filippo.io/age"

	"coven/shared/catalog"
)

func TestADestinationNeedsItsKeys(t *testing.T) {
	identity, err := age.GenerateX25519Identity()
	if err != nil {
		t.Fatal(err)
	}
	public := identity.Recipient().String()
	for _, c := range []struct{ destination, recipients, credentials, want string }{
		{"/mnt", public, "", ""},
		{"s3://backups", public, "key:secret", ""},
		{"/mnt", "", "", "set backup-recipients"},
		{"/mnt", "# " + public, "", "set backup-recipients"},
		{"/mnt", identity.String(), "", "holds a private key"},
		{"s3://backups", public, "", "set backup-credentials"},
	} {
		faults := Application{Role: catalog.Master, Options: Options{
			catalog.OptBackupDestination: c.destination, catalog.OptBackupRecipients: c.recipients, catalog.OptBackupCredentials: c.credentials,
		}}.WithDefaults().Check("master")
		if len(faults) != min(len(c.want), 1) || !strings.Contains(fmt.Sprint(faults), c.want) {
			t.Errorf("%+v: got %v", c, faults)
		}
	}
}

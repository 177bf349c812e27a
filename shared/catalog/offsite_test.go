package catalog

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"strings"
	"testing"

	"filippo.io/age"
)

// exampleAuthority returns a new certificate in PEM.
func exampleAuthority(t *testing.T) string {
	t.Helper()
	public, private, _ := ed25519.GenerateKey(nil)
	der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, public, private)
	if err != nil {
		t.Fatal(err)
	}
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
}

func exampleIdentity(t *testing.T) *age.X25519Identity {
	t.Helper()
	identity, err := age.GenerateX25519Identity()
	if err != nil {
		t.Fatal(err)
	}
	return identity
}

// wantQuietFault checks that err has the text, and nothing of the secret.
func wantQuietFault(t *testing.T, err error, text, secret string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) || strings.Contains(strings.ToLower(err.Error()), strings.ToLower(secret)) {
		t.Errorf("got %v; want an error with %q, and without the secret", err, text)
	}
}

func TestRecipientsArePublicKeys(t *testing.T) {
	identity := exampleIdentity(t)
	public, private := identity.Recipient().String(), identity.String()
	hybrid, err := age.GenerateHybridIdentity()
	if err != nil {
		t.Fatal(err)
	}
	for given, want := range map[string]int{
		"": 0, "# nobody": 0, public: 1, public + ", " + public: 2, hybrid.Recipient().String(): 1,
		"\ufeff# Ann\r\n" + public + " # laptop\r\n\r\n" + public + "\r\n": 2,
	} {
		if got, err := ParseRecipients(given); len(got) != want || err != nil {
			t.Errorf("%.80q: got %d keys, %v", given, len(got), err)
		}
	}
	for given, want := range map[string]string{
		private:                  "private key",
		strings.ToLower(private): "private key",
		"# public key: " + public + "\n" + private: "private key",
		public + " # " + private:                   "private key",
		private[4:]:                                "key 1 is not a public key",
		public + " " + public[:40]:                 "key 2 is not a public key",
		"ssh-ed25519 AAAA":                         "SSH keys",
		public + " " + hybrid.Recipient().String(): "does not mix",
		strings.Repeat(public+" ", 21):             "at most 20",
	} {
		_, err := ParseRecipients(given)
		wantQuietFault(t, err, want, private[20:])
	}
}

func TestStoreCredentialsInTheirUsualForms(t *testing.T) {
	want := StoreCredentials{AccessKey: "AKIA", SecretKey: "sword/fish+="}
	for _, given := range []string{
		"AKIA:sword/fish+=\n",
		"\ufeff[default]\r\n; the store\r\naws_access_key_id = AKIA\r\naws_secret_access_key = sword/fish+=\r\nregion = eu\r\n",
		"export AWS_ACCESS_KEY_ID='AKIA'\nexport AWS_SECRET_ACCESS_KEY=\"sword/fish+=\"",
		"aws_access_key_id:\u00a0AKIA  # mine\raws_secret_access_key: sword/fish+=",
	} {
		if got, err := ParseStoreCredentials(given); got != want || err != nil {
			t.Errorf("%q: got %+v, %v", given, got, err)
		}
	}
	for given, want := range map[string]string{
		"swordfish":                       "cannot read line 1",
		"aws_secret_access_key=swordfish": "lacks the access key",
		"[a]\naws_secret_access_key=swordfish\n[b]\naws_secret_access_key=swordfish": "only one profile",
		"AGE-SECRET-KEY-1SWORDFISH": "private key",
	} {
		_, err := ParseStoreCredentials(given)
		wantQuietFault(t, err, want, "swordfish")
	}
}

func TestAnAuthorityHasNoKeyWithIt(t *testing.T) {
	ca := exampleAuthority(t)
	for _, given := range []string{ca, base64.StdEncoding.EncodeToString([]byte(ca))} {
		if got, err := ParseCA(given); strings.TrimSpace(got) != strings.TrimSpace(ca) || err != nil {
			t.Errorf("got %q, %v", got, err)
		}
	}
	_, err := ParseCA(ca + string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: []byte("swordfish")})))
	wantQuietFault(t, err, "private key", "c3dvcmRmaXNo")
	_, err = ParseCA("/etc/swordfish.pem")
	wantQuietFault(t, err, "no certificate", "swordfish")
}

func TestLocations(t *testing.T) {
	for given, want := range map[string]Location{
		"/mnt/backups/":         {Path: "/mnt/backups"},
		"file:///mnt/a%20b":     {Path: "/mnt/a b"},
		"s3://shop":             {Bucket: "shop"},
		"s3://shop//a/b%20%3F/": {Bucket: "shop", Path: "a/b ?"},
		"s3://shop/a?region=eu&endpoint=Store.example:9000": {Bucket: "shop", Path: "a", Endpoint: "https://store.example:9000", Region: "eu"},
		"s3://shop?endpoint=http%3A%2F%2F[::1]:8333/":       {Bucket: "shop", Endpoint: "http://[::1]:8333"},
	} {
		got, err := ParseLocation(given)
		again, _ := ParseLocation(got.String())
		folder, name := got.Join("x").Split()
		if got != want || err != nil || again != want || folder != want || name != "x" {
			t.Errorf("%s: got %#v, %v, which is written as %s and splits into %#v", given, got, err, got, folder)
		}
	}
	for given, want := range map[string]string{
		"swordfish":                                              "neither",
		"https://store.example/bucket":                           "neither",
		"file://swordfish/backups":                               "neither",
		"/mnt/a\nb":                                              "neither",
		"s3://key:swordfish@shop":                                "no credentials",
		"s3://key:sword/fish@shop":                               "neither",
		"s3://store.example:9000/shop":                           "bucket's name",
		"s3://shop/../swordfish":                                 "prefix",
		"s3://shop?secret=swordfish":                             "only endpoint",
		"s3://shop?region=a&region=b":                            "each once",
		"s3://shop?region=a/b":                                   "region is not valid",
		"s3://shop?endpoint=":                                    "endpoint is not valid",
		"s3://shop?endpoint=a/shop":                              "no path",
		"/" + strings.Repeat("a", 600):                           "too long",
		"s3://shop?endpoint=https://key:swordfish@store.example": "no credentials",
	} {
		_, err := ParseLocation(given)
		wantQuietFault(t, err, want, "sword")
	}
}

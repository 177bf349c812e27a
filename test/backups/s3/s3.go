//go:build cluster

package s3

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	h "coven/test/harness"
)

// The store has one bucket. Name is a host name in its certificate that no resolver knows.
const (
	Bucket    = "backups"
	Name      = "store.test"
	TLSPort   = "8334"
	PlainPort = "8333"
)

// The credentials of a user who may do all that backups need, and of one who may only read.
const (
	WriterSecret = "writer/secret+0123456789"
	Writer       = "writer:" + WriterSecret
	Reader       = "reader:reader-secret-0123456789"
)

const users = `{"identities": [
	{"name": "admin", "credentials": [{"accessKey": "admin", "secretKey": "admin-secret"}], "actions": ["Admin", "Read", "Write", "List"]},
	{"name": "writer", "credentials": [{"accessKey": "writer", "secretKey": "` + WriterSecret + `"}], "actions": ["Read:backups", "Write:backups", "List:backups"]},
	{"name": "reader", "credentials": [{"accessKey": "reader", "secretKey": "reader-secret-0123456789"}], "actions": ["Read:backups", "List:backups"]}
]}`

// Store is a running store.
type Store struct {
	// Address is where machines reach it.
	Address string
	// CA is its certificate, in PEM.
	CA    string
	admin *minio.Client
}

// Start runs a store until the test ends. It listens on all addresses of the namespace, and has a certificate for the given one.
func Start(t *testing.T, address string) *Store {
	t.Helper()
	s, dir := &Store{Address: address}, t.TempDir()
	var key string
	s.CA, key = certificate(t, address)
	pair := h.File(t, "tls.pem", s.CA+key)
	log, err := os.Create(filepath.Join(dir, "log"))
	h.Must(t, err)
	// SeaweedFS makes sockets with fixed names in /tmp, so it gets a /tmp of its own.
	cmd := exec.CommandContext(t.Context(), "unshare", "--mount", "sh", "-ec", `mount -t tmpfs tmpfs /tmp; exec "$@"`, "sh",
		h.Tool(t, "seaweedfs", "weed"), "-logdir="+dir, "server", "-dir="+dir, "-ip=127.0.0.1",
		"-master.peers=none", "-master.telemetry=false", "-master.volumeSizeLimitMB=256", "-volume.max=30", "-volume.minFreeSpace=1MiB",
		"-s3", "-s3.ip.bind=0.0.0.0", "-s3.port.iceberg=0",
		"-s3.port="+PlainPort, "-s3.port.https="+TLSPort, "-s3.config="+h.File(t, "users.json", users),
		"-s3.cert.file="+pair, "-s3.key.file="+pair)
	cmd.Dir, cmd.Stdout, cmd.Stderr = dir, log, log
	h.Must(t, cmd.Start())
	t.Cleanup(func() {
		// The test's context has ended, which kills it.
		_, _ = cmd.Wait(), log.Close()
		if said, err := os.ReadFile(log.Name()); t.Failed() && err == nil {
			t.Logf("the end of the store's log:\n%s", said[max(0, len(said)-2000):])
		}
	})
	s.admin, err = minio.New("127.0.0.1:"+PlainPort, &minio.Options{Creds: credentials.NewStaticV4("admin", "admin-secret", ""), MaxRetries: 1})
	h.Must(t, err)
	h.Eventually(t, func() error { return s.admin.MakeBucket(t.Context(), Bucket, minio.MakeBucketOptions{}) })
	h.Eventually(t, func() error { return s.put(t, "ready", "yes") })
	return s
}

func certificate(t *testing.T, address string) (cert, key string) {
	t.Helper()
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	h.Must(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: Name}, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
		DNSNames: []string{Name}, IPAddresses: []net.IP{net.ParseIP(address)}, IsCA: true, BasicConstraintsValid: true,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, private.Public(), private)
	h.Must(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(private)
	h.Must(t, err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})), string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}))
}

// URL is that of a prefix or a file, reached by TLS at the store's address.
func (s *Store) URL(path string) string {
	return fmt.Sprintf("s3://%s/%s?endpoint=https://%s:%s", Bucket, path, s.Address, TLSPort)
}

func (s *Store) put(t *testing.T, key, content string) error {
	_, err := s.admin.PutObject(t.Context(), Bucket, key, strings.NewReader(content), int64(len(content)), minio.PutObjectOptions{})
	return err
}

// Put writes a file as the store's administrator.
func (s *Store) Put(t *testing.T, key, content string) {
	t.Helper()
	h.Must(t, s.put(t, key, content))
}

// Get reads a file.
func (s *Store) Get(t *testing.T, key string) []byte {
	t.Helper()
	object, err := s.admin.GetObject(t.Context(), Bucket, key, minio.GetObjectOptions{})
	h.Must(t, err)
	defer object.Close()
	content, err := io.ReadAll(object)
	h.Must(t, err)
	return content
}

// Names lists all that is under a prefix, in order and without the prefix.
func (s *Store) Names(t *testing.T, prefix string) (names []string) {
	t.Helper()
	for object := range s.admin.ListObjectsIter(t.Context(), Bucket, minio.ListObjectsOptions{Prefix: prefix + "/", Recursive: true}) {
		h.Must(t, object.Err)
		names = append(names, strings.TrimPrefix(object.Key, prefix+"/"))
	}
	return names
}

// AgeKey has the age program make a key. It returns the identity file's path, and the recipient.
func AgeKey(t *testing.T, flags ...string) (file, recipient string) {
	t.Helper()
	file, keygen := filepath.Join(t.TempDir(), "key.txt"), h.Tool(t, "age", "age-keygen")
	h.Must(t, exec.CommandContext(t.Context(), keygen, append(flags, "-o", file)...).Run())
	public, err := exec.CommandContext(t.Context(), keygen, "-y", file).Output()
	h.Must(t, err)
	return file, strings.TrimSpace(string(public))
}

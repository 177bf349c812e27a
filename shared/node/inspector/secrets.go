package inspector

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"coven/shared/inspect"
)

const (
	secretsPrefix = "/registry/secrets/"
	// secretsEnd is the first key that sorts after all with that prefix.
	secretsEnd = "/registry/secrets0"
	// secretsPerPage bounds the memory that a page takes, since a Secret may have 1 MiB.
	secretsPerPage = 50
)

// encrypted matches the start that the API server gives an encrypted value.
var encrypted = regexp.MustCompile(`^k8s:enc:([a-z]{1,16}):`)

// storedSecrets reads etcd with the address and the credentials of the process, which is an API server.
func (p process) storedSecrets(ctx context.Context) (stored []inspect.StoredSecrets, err error) {
	conn, err := p.dialEtcd()
	if err == nil {
		defer conn.Close()
		stored, err = countSecrets(ctx, etcdserverpb.NewKVClient(conn))
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read the Secrets in etcd: %w", err)
	}
	return stored, nil
}

func (p process) dialEtcd() (*grpc.ClientConn, error) {
	ca, caErr := p.read("etcd-cafile")
	cert, certErr := p.read("etcd-certfile")
	key, keyErr := p.read("etcd-keyfile")
	if err := errors.Join(caErr, certErr, keyErr); err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(cert, key)
	if err != nil {
		return nil, err
	}
	config := &tls.Config{Certificates: []tls.Certificate{pair}, RootCAs: x509.NewCertPool()}
	config.RootCAs.AppendCertsFromPEM(ca)
	server, _, _ := strings.Cut(p.flags.Value("etcd-servers"), ",")
	return grpc.NewClient("passthrough:///"+strings.TrimPrefix(server, "https://"), grpc.WithNoProxy(),
		grpc.WithTransportCredentials(credentials.NewTLS(config)), grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)))
}

// countSecrets looks at the start of every Secret's value.
func countSecrets(ctx context.Context, etcd etcdserverpb.KVClient) (stored []inspect.StoredSecrets, err error) {
	counts := map[string]int{}
	for from, more := secretsPrefix, true; more; {
		page, err := etcd.Range(ctx, &etcdserverpb.RangeRequest{Key: []byte(from), RangeEnd: []byte(secretsEnd), Limit: secretsPerPage})
		if err != nil {
			return nil, err
		}
		for _, kv := range page.Kvs {
			var provider string
			if match := encrypted.FindSubmatch(kv.Value); match != nil {
				provider = string(match[1])
			}
			counts[provider]++
			from = string(kv.Key) + "\x00"
		}
		more = page.More
	}
	for _, provider := range slices.Sorted(maps.Keys(counts)) {
		stored = append(stored, inspect.StoredSecrets{Provider: provider, Count: counts[provider]})
	}
	return stored, nil
}

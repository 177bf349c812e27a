package store

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"golang.org/x/net/http/httpproxy"

	"coven/shared/agent/api"
	"coven/shared/catalog"
)

const (
	amazonEndpoint = "https://s3.amazonaws.com"
	connectTimeout = 10 * time.Second
	// A store may take a while to answer after the last byte of a large upload.
	answerTimeout = 5 * time.Minute
	// stallTimeout is how long a download may bring no byte.
	stallTimeout = time.Minute
	callTries    = 3
	// maxSingleUpload is S3's limit. Below it no upload is made in parts, since the parts of one that is cut off stay in the bucket.
	maxSingleUpload = 5 << 30
)

// bucket is a prefix in an S3 bucket.
type bucket struct {
	client *minio.Client
	at     catalog.Location
	stall  time.Duration
}

// openBucket signs with the given credentials alone. It never looks for others in the
// environment, in a home folder or at a cloud's metadata address.
func openBucket(l catalog.Location, access api.StoreAccess) (*bucket, error) {
	keys, err := catalog.ParseStoreCredentials(access.Credentials)
	if err != nil || keys.AccessKey == "" {
		return nil, cmp.Or(err, errors.New("there are no credentials for it"))
	}
	transport, err := newTransport(access)
	if err != nil {
		return nil, err
	}
	scheme, server, _ := strings.Cut(cmp.Or(l.Endpoint, amazonEndpoint), "://")
	client, err := minio.New(server, &minio.Options{
		Creds:  credentials.NewStaticV4(keys.AccessKey, keys.SecretKey, keys.SessionToken),
		Secure: scheme == "https", Region: l.Region, Transport: transport, MaxRetries: callTries,
	})
	return &bucket{client, l, stallTimeout}, err
}

func newTransport(access api.StoreAccess) (*http.Transport, error) {
	ca, caErr := catalog.ParseCA(access.CA)
	httpProxy, httpErr := catalog.ParseProxyURL(access.HTTPProxy)
	httpsProxy, httpsErr := catalog.ParseProxyURL(access.HTTPSProxy)
	if err := cmp.Or(httpErr, httpsErr); err != nil {
		return nil, fmt.Errorf("cannot use the proxy: %w", err)
	}
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	roots.AppendCertsFromPEM([]byte(ca))
	proxyFor := (&httpproxy.Config{HTTPProxy: httpProxy, HTTPSProxy: httpsProxy, NoProxy: strings.Join(access.NoProxy, ",")}).ProxyFunc()
	return &http.Transport{
		Proxy:                 func(r *http.Request) (*url.URL, error) { return proxyFor(r.URL) },
		DialContext:           (&net.Dialer{Timeout: connectTimeout}).DialContext,
		TLSClientConfig:       &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12},
		TLSHandshakeTimeout:   connectTimeout,
		ResponseHeaderTimeout: answerTimeout,
		DisableCompression:    true,
		// A store is opened for a few calls, and nothing closes it.
		DisableKeepAlives: true,
	}, caErr
}

func (b *bucket) key(name string) string { return b.at.Join(name).Path }

func (b *bucket) list(ctx context.Context) (files []api.StoredFile, err error) {
	prefix := strings.TrimPrefix(b.at.Path+"/", "/")
	for object := range b.client.ListObjectsIter(ctx, b.at.Bucket, minio.ListObjectsOptions{Prefix: prefix}) {
		if object.Err != nil {
			return nil, explain(object.Err)
		}
		files = append(files, api.StoredFile{Name: strings.TrimPrefix(object.Key, prefix), Bytes: object.Size})
	}
	// The library ends a listing that runs out of time without an error.
	return files, explain(ctx.Err())
}

func (b *bucket) put(ctx context.Context, name string, content *io.SectionReader) error {
	// With the MD5 the store refuses a damaged upload. A bucket with object lock demands one.
	options := minio.PutObjectOptions{SendContentMd5: true, DisableMultipart: content.Size() <= maxSingleUpload}
	_, err := b.client.PutObject(ctx, b.at.Bucket, b.key(name), content, content.Size(), options)
	return explain(err)
}

func (b *bucket) get(ctx context.Context, name string) (io.ReadCloser, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	body, _, _, err := minio.Core{Client: b.client}.GetObject(ctx, b.at.Bucket, b.key(name), minio.GetObjectOptions{})
	if err != nil {
		cancel(nil)
		return nil, explain(err)
	}
	return download{body, name, b.stall, cancel}, nil
}

func (b *bucket) remove(ctx context.Context, name string) error {
	return explain(b.client.RemoveObject(ctx, b.at.Bucket, b.key(name), minio.RemoveObjectOptions{}))
}

// download reports a broken connection as a file reports a bad disk, so that it is not taken for a damaged backup.
type download struct {
	body   io.ReadCloser
	name   string
	stall  time.Duration
	cancel context.CancelCauseFunc
}

func (d download) Close() error {
	defer d.cancel(nil)
	return d.body.Close()
}

func (d download) Read(p []byte) (int, error) {
	defer time.AfterFunc(d.stall, func() { d.cancel(fmt.Errorf("the store sent nothing for %s; try again", d.stall)) }).Stop()
	n, err := d.body.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = &fs.PathError{Op: "download", Path: d.name, Err: err}
	}
	return n, err
}

// explain words a failed call, with the fix where there is a usual one.
func explain(err error) error {
	if _, unknown := errors.AsType[x509.UnknownAuthorityError](err); unknown {
		return fmt.Errorf("an unknown authority signed the store's certificate; give the authority's certificate, as in the option %s", catalog.OptBackupCA)
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return errors.New("the store did not answer in time")
	}
	if failed, ok := errors.AsType[*url.Error](err); ok {
		return fmt.Errorf("cannot reach the store: %w", failed.Err)
	}
	answer, ok := errors.AsType[minio.ErrorResponse](err)
	if !ok {
		return err
	}
	switch answer.Code {
	case minio.NoSuchBucket:
		return errors.New("the bucket does not exist; make it, or correct its name")
	case minio.NoSuchKey:
		return errors.New("the bucket has no such backup, and none under that prefix")
	case minio.InvalidAccessKeyID, minio.SignatureDoesNotMatch, "ExpiredToken", "InvalidToken":
		return fmt.Errorf("the store does not accept the credentials (%s); correct them", answer.Code)
	case minio.AccessDenied:
		return errors.New("the store denies access; check the credentials, and that they may list, write, read and delete there")
	case "RequestTimeTooSkewed":
		return errors.New("this machine's clock is too far from the store's; set it right")
	}
	return fmt.Errorf("the store answers %d %.60s: %.200s", answer.StatusCode, answer.Code, answer.Message)
}

package catalog

import (
	"crypto/x509"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"filippo.io/age"
)

// The options of the scheduled backups.
const (
	OptBackupDestination = "backup-destination"
	OptBackupRecipients  = "backup-recipients"
	OptBackupCredentials = "backup-credentials"
	OptBackupCA          = "backup-ca"
	OptBackupInterval    = "backup-interval"
	OptBackupCount       = "backup-count"
)

const (
	minBackupInterval = 10 * time.Second
	maxBackupInterval = 366 * 24 * time.Hour
	maxBackupCount    = 10000
	maxRecipients     = 20
)

// Recipients are the public age keys that a backup is encrypted to.
type Recipients []age.Recipient

var offsiteOptions = []Option{
	{
		Name: OptBackupDestination,
		Description: "Where the leading master writes scheduled backups: s3://BUCKET/PREFIX?endpoint=URL&region=REGION, " +
			"or the path of a folder that is mounted on every master. Empty takes none.",
		parse: into(parseDestination, func(s *Settings, v Location) { s.BackupDestination = v }),
	},
	{
		Name:        OptBackupRecipients,
		Description: "Public age keys (age1...) that scheduled backups are encrypted to, separated by spaces. Any one of their private keys opens a backup.",
		parse:       into(ParseRecipients, func(s *Settings, v Recipients) { s.BackupRecipients = v }),
	},
	{
		Name:        OptBackupCredentials,
		Description: "Credentials for the S3 store, as ACCESS_KEY:SECRET_KEY, or as the lines aws_access_key_id=... and aws_secret_access_key=...",
		Secret:      true,
		parse:       secret(ParseStoreCredentials),
	},
	{
		Name:        OptBackupCA,
		Description: "Certificates in PEM of a private authority that signed the S3 store's certificate.",
		parse:       into(ParseCA, func(s *Settings, v string) { s.BackupCA = v }),
	},
	{
		Name:        OptBackupInterval,
		Description: "Time between scheduled backups, such as 30m or 24h. 0 takes them only on request.",
		Default:     "24h",
		parse:       into(parseBackupInterval, func(s *Settings, v time.Duration) { s.BackupInterval = v }),
	},
	{
		Name:        OptBackupCount,
		Description: "How many of this cluster's scheduled backups stay at the destination. The oldest goes once a new one is whole. 0 deletes none.",
		Default:     "14",
		parse:       into(parseBackupCount, func(s *Settings, v int) { s.BackupCount = v }),
	},
}

var (
	privateKeyMark = regexp.MustCompile(`(?i)AGE-SECRET-KEY-|AGE-PLUGIN-|PRIVATE KEY-----`)
	lineEnd        = regexp.MustCompile(`\r\n?|\n`)
)

// HoldsPrivateKey reports whether a text has a private key of age, of one of its plugins, or in PEM.
func HoldsPrivateKey(s string) bool { return privateKeyMark.MatchString(s) }

// ParseRecipients reads public age keys, and skips comments. Its errors quote nothing,
// since a private key may have been given by mistake.
func ParseRecipients(s string) (Recipients, error) {
	if s = trimmed(s); HoldsPrivateKey(s) {
		return nil, errors.New("it holds a private key, which must stay away from the cluster; give the public key, which \"age-keygen -y FILE\" prints")
	}
	var keys []string
	for _, line := range lineEnd.Split(s, -1) {
		line, _, _ = strings.Cut(line, "#")
		keys = append(keys, items(line)...)
	}
	if len(keys) > maxRecipients {
		return nil, fmt.Errorf("it has %d keys; give at most %d", len(keys), maxRecipients)
	}
	var recipients Recipients
	postQuantum := 0
	for i, key := range keys {
		parsed, err := age.ParseRecipients(strings.NewReader(key))
		if err != nil {
			return nil, fmt.Errorf("key %d is not a public key of age-keygen's; give the whole of one that starts with age1, since SSH keys and plugins are not supported", i+1)
		}
		if _, hybrid := parsed[0].(*age.HybridRecipient); hybrid {
			postQuantum++
		}
		recipients = append(recipients, parsed...)
	}
	if postQuantum > 0 && postQuantum < len(recipients) {
		return nil, errors.New("age does not mix post-quantum keys (age1pq1...) with others; give keys of one kind")
	}
	return recipients, nil
}

// ParseCA reads certificates in PEM, as they are or in base64.
func ParseCA(s string) (string, error) {
	switch s = fromBase64(trimmed(s)); {
	case HoldsPrivateKey(s):
		return "", errors.New("it holds a private key; give only the certificates")
	case s != "" && !x509.NewCertPool().AppendCertsFromPEM([]byte(s)):
		return "", errors.New("it holds no certificate; give the content of a PEM file")
	}
	return s, nil
}

// StoreCredentials sign the calls to an S3 store.
type StoreCredentials struct {
	AccessKey, SecretKey, SessionToken string
}

var (
	keyPair        = regexp.MustCompile(`^([^\s:=]+):(\S+)$`)
	credentialLine = regexp.MustCompile(`^(?:export\s+)?(\w+)[\s\pZ]*[=:][\s\pZ]*(.*?)(?:\s+[#;].*)?$`)
)

// ParseStoreCredentials reads ACCESS_KEY:SECRET_KEY, or one profile of an AWS credentials
// file, or the same names as a shell sets them. Its errors quote nothing.
func ParseStoreCredentials(s string) (c StoreCredentials, err error) {
	const form = "write ACCESS_KEY:SECRET_KEY, or the two lines aws_access_key_id=KEY and aws_secret_access_key=KEY"
	if s = trimmed(s); s == "" {
		return c, nil
	}
	if HoldsPrivateKey(s) {
		return c, errors.New("it holds a private key, and not the store's credentials; " + form)
	}
	if pair := keyPair.FindStringSubmatch(s); pair != nil {
		return StoreCredentials{AccessKey: pair[1], SecretKey: pair[2]}, nil
	}
	fields := map[string]*string{"aws_access_key_id": &c.AccessKey, "aws_secret_access_key": &c.SecretKey, "aws_session_token": &c.SessionToken}
	for i, line := range lineEnd.Split(s, -1) {
		if line = strings.TrimSpace(line); line == "" || strings.ContainsAny(line[:1], "#;[") {
			continue
		}
		match := credentialLine.FindStringSubmatch(line)
		if match == nil {
			return StoreCredentials{}, fmt.Errorf("cannot read line %d; %s", i+1, form)
		}
		// Such files also name a region or an output format.
		field := fields[strings.ToLower(match[1])]
		if field == nil {
			continue
		}
		if *field != "" {
			return StoreCredentials{}, fmt.Errorf("line %d repeats a field; give only one profile", i+1)
		}
		*field = unquote(match[2])
	}
	if c.AccessKey == "" || c.SecretKey == "" {
		return StoreCredentials{}, errors.New("it lacks the access key or the secret key; " + form)
	}
	return c, nil
}

// unquote takes a matching pair of quotes off a value.
func unquote(s string) string {
	if last := len(s) - 1; last > 0 && s[0] == s[last] && strings.ContainsAny(s[:1], `"'`) {
		return s[1:last]
	}
	return s
}

func parseBackupInterval(value string) (time.Duration, error) {
	d, err := time.ParseDuration(trimmed(value))
	if err != nil || d != 0 && d < minBackupInterval || d > maxBackupInterval {
		return 0, fmt.Errorf("%q is not an interval; give a time from %s to a year, such as 30m or 168h, or 0 for backups only on request", value, minBackupInterval)
	}
	return d, nil
}

func parseBackupCount(value string) (int, error) {
	n, err := strconv.Atoi(trimmed(value))
	if err != nil || n < 0 || n > maxBackupCount {
		return 0, fmt.Errorf("%q is not a count; give a whole number from 1 to %d, or 0 to delete none", value, maxBackupCount)
	}
	return n, nil
}

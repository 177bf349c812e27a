package catalog

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"gopkg.in/yaml.v3"

	"coven/shared/suggest"
)

// AnyRegistry is the host of a mirror for all registries that have none of their own.
const AnyRegistry = "*"

const dockerHub = "docker.io"

// Registry is a server that images are pulled from.
type Registry struct {
	URL string
	// Host is the registry in the images' names. It is the URL's, unless this is a mirror.
	Host               string
	Username, Password string
	// These are PEM, which an operator may give in base64.
	CA, Cert, Key string
	SkipVerify    bool
	// OverridePath says whether the URL has the whole path of the API. It is nil if it was not given.
	OverridePath *bool
}

// ParseRegistries reads the custom_registries option. Its errors quote none of its values.
func ParseRegistries(s string) ([]Registry, error) {
	var entries []registryFields
	if err := decodeLiterally(s, &entries, `a list of mappings with each key once, like [{"url": "https://registry.example.com"}]`); err != nil {
		return nil, err
	}
	isJSON := json.Valid([]byte(trimmed(s)))
	var registries []Registry
	for i, fields := range entries {
		if fields == nil {
			continue
		}
		r, err := fields.registry(isJSON)
		if err == nil {
			err = r.complete()
		}
		if err == nil && slices.ContainsFunc(registries, func(other Registry) bool { return other.Host == r.Host && other.URL == r.URL }) {
			err = errors.New("an earlier one has the same host and url; keep one")
		}
		if err != nil {
			return nil, fmt.Errorf("registry %d: %w", i+1, err)
		}
		registries = append(registries, r)
	}
	return registries, nil
}

func (r *Registry) complete() error {
	u, ok := parseURL(r.URL, "https")
	if !ok || u.Scheme != "http" && u.Scheme != "https" || u.User != nil {
		return errors.New("its url is not valid; write the like of https://registry.example.com:5000, with no user in it")
	}
	// Docker Hub has one name in images, and serves them under another.
	isHub := oneOf(dockerHub, "index.docker.io", "registry-1.docker.io")
	if isHub(u.Host) {
		u.Host, u.Path = "registry-1.docker.io", ""
	}
	r.URL, r.Host = strings.TrimRight(u.String(), "/"), strings.ToLower(cmp.Or(r.Host, u.Host))
	if isHub(r.Host) {
		r.Host = dockerHub
	}
	r.CA, r.Cert, r.Key = fromBase64(r.CA), fromBase64(r.Cert), fromBase64(r.Key)
	_, hostErr := ParseEndpoint(r.Host)
	_, pairErr := tls.X509KeyPair([]byte(r.Cert), []byte(r.Key))
	switch {
	case hostErr != nil && r.Host != AnyRegistry:
		return errors.New("its host is not valid; write it as the images' names do, like docker.io, or " + AnyRegistry + " for all")
	case (r.Username == "") != (r.Password == "") || strings.Contains(r.Username, ":"):
		return errors.New("it needs both a username, with no ':', and a password, or neither")
	case r.CA != "" && !x509.NewCertPool().AppendCertsFromPEM([]byte(r.CA)):
		return errors.New("its ca_file holds no certificate; give the content of a PEM file, as it is or in base64")
	case r.Cert+r.Key != "" && pairErr != nil:
		return errors.New("its cert_file and key_file are not a pair; give the content of two PEM files, as they are or in base64")
	}
	return nil
}

func fromBase64(s string) string {
	if decoded, err := base64.StdEncoding.DecodeString(strings.Join(strings.Fields(s), "")); err == nil {
		return string(decoded)
	}
	return s
}

// parseURL reads the URL of a server, which may lack its scheme.
func parseURL(s, scheme string) (*url.URL, bool) {
	if s = trimmed(s); !strings.Contains(s, "://") {
		s = scheme + "://" + s
	}
	u, err := url.Parse(s)
	if err != nil || u.Host == "" || u.RawQuery != "" || u.Fragment != "" {
		return nil, false
	}
	u.Host = strings.ToLower(u.Host)
	_, err = ParseEndpoint(u.Host)
	return u, err == nil
}

// ParseProxyURL reads the http_proxy and https_proxy options. Its errors quote
// nothing of them.
func ParseProxyURL(s string) (string, error) {
	if trimmed(s) == "" {
		return "", nil
	}
	u, ok := parseURL(s, "http")
	if !ok || !oneOf("http", "https", "socks5", "socks5h")(u.Scheme) || strings.Trim(u.Path, "/") != "" {
		return "", errors.New("it is not a proxy's URL; write the like of http://USER:PASSWORD@proxy.example.com:3128, with special characters in percent-encoding")
	}
	return u.String(), nil
}

// ParseNoProxy reads the no_proxy option.
func ParseNoProxy(s string) ([]string, error) {
	names := items(strings.ToLower(s))
	for _, name := range names {
		_, rangeErr := netip.ParsePrefix(name)
		host := strings.TrimPrefix(strings.TrimPrefix(name, "*"), ".")
		if _, err := ParseEndpoint(host); err != nil && rangeErr != nil {
			return nil, fmt.Errorf("%q is no host, domain or range; write the like of registry.example.com, .example.com or 10.0.0.0/8", name)
		}
	}
	return names, nil
}

// registryFields is one entry of custom_registries, as it was written.
type registryFields map[string]yaml.Node

var fieldName = regexp.MustCompile(`^[A-Za-z_-]{1,40}$`)

// registry gives each field its type. Errors name fields, and never their values.
func (f registryFields) registry(isJSON bool) (r Registry, err error) {
	var overridePath bool
	texts := map[string]*string{
		"url": &r.URL, "host": &r.Host, "username": &r.Username, "password": &r.Password,
		"ca_file": &r.CA, "cert_file": &r.Cert, "key_file": &r.Key,
	}
	switches := map[string]*bool{"insecure_skip_verify": &r.SkipVerify, "override_path": &overridePath}
	for _, name := range slices.Sorted(maps.Keys(f)) {
		node := f[name]
		var value string
		isText, isEmpty := node.Decode(&value) == nil, node.ShortTag() == "!!null"
		switch {
		case texts[name] == nil && switches[name] == nil:
			// A comma in a password with no quotes makes a key of the rest, which must not be shown.
			if isEmpty || !fieldName.MatchString(name) {
				return r, fmt.Errorf("line %d has an unknown field; put a value in quotes if it has a comma", node.Line)
			}
			known := slices.AppendSeq(slices.Collect(maps.Keys(texts)), maps.Keys(switches))
			return r, fmt.Errorf("there is no field %q; %s", name, suggest.Hint(name, slices.Sorted(slices.Values(known))))
		case isEmpty:
		case switches[name] != nil:
			if *switches[name], err = ParseBool(value); err != nil {
				return r, fmt.Errorf("its %s is not a boolean; write true or false", name)
			}
			if name == "override_path" {
				r.OverridePath = &overridePath
			}
		case isText:
			*texts[name] = value
		case name == "password" && isJSON && node.Kind == yaml.MappingNode:
			// Google's registries take a service account's JSON key as the password.
			if r.Password, err = asJSON(node); err != nil {
				return r, fmt.Errorf("its %s is an object that repeats a key; give it as a string", name)
			}
		default:
			return r, fmt.Errorf("its %s is not a string; put it in quotes", name)
		}
	}
	return r, nil
}

func asJSON(node yaml.Node) (string, error) {
	var object map[string]any
	if err := node.Decode(&object); err != nil {
		return "", err
	}
	data, err := json.Marshal(object)
	return string(data), err
}

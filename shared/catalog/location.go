package catalog

import (
	"errors"
	"fmt"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// maxLocationBytes keeps a location small enough for a unit's record.
const maxLocationBytes = 512

// Location is a folder or a file, in an S3 store or on a machine. Its zero value is no location.
type Location struct {
	// Bucket is empty for a location on a machine.
	Bucket string
	// Path is absolute on a machine. In a bucket it has no slash at either end, and may be empty.
	Path string
	// Endpoint is the store's SCHEME://HOST[:PORT], or empty for Amazon's.
	Endpoint string
	Region   string
}

// IsSet reports whether l is a location.
func (l Location) IsSet() bool { return l != Location{} }

// Join returns the location of a file in the folder l.
func (l Location) Join(name string) Location {
	l.Path = path.Join(l.Path, name)
	return l
}

// Split returns the folder that l is in, and its name there.
func (l Location) Split() (folder Location, name string) {
	dir, name := path.Split(l.Path)
	if l.Path = dir; dir != "/" {
		l.Path = strings.TrimSuffix(dir, "/")
	}
	return l, name
}

// String writes the location as ParseLocation reads it.
func (l Location) String() string {
	if l.Bucket == "" {
		return l.Path
	}
	var query []string
	if l.Endpoint != "" {
		query = append(query, "endpoint="+l.Endpoint)
	}
	if l.Region != "" {
		query = append(query, "region="+l.Region)
	}
	return (&url.URL{Scheme: "s3", Host: l.Bucket, Path: l.Path, RawQuery: strings.Join(query, "&")}).String()
}

var (
	urlScheme  = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9+.-]*://`)
	bucketName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{1,61}[A-Za-z0-9]$`)
	regionName = regexp.MustCompile(`^[A-Za-z0-9_-]{0,64}$`)

	errLocation = errors.New("it is neither an S3 URL nor a path that starts with /; " +
		"write the like of s3://BUCKET/PREFIX?endpoint=https://HOST:PORT&region=REGION, or /mnt/backups")
	errCredentialsInURL = errors.New("a URL is no secret, so it must hold no credentials; give those separately")
)

// IsURL tells a URL from a path.
func IsURL(s string) bool { return urlScheme.MatchString(s) }

// ParseLocation reads an s3:// or file:// URL, or an absolute path. Its errors quote nothing,
// since a URL may have been given credentials.
func ParseLocation(s string) (Location, error) {
	switch {
	case len(s) > maxLocationBytes:
		return Location{}, fmt.Errorf("it is too long; use at most %d bytes", maxLocationBytes)
	case strings.ContainsFunc(s, unicode.IsControl) || HoldsPrivateKey(s):
		return Location{}, errLocation
	case path.IsAbs(s):
		return Location{Path: path.Clean(s)}, nil
	}
	u, err := url.Parse(s)
	switch {
	case err == nil && u.User != nil:
		return Location{}, errCredentialsInURL
	case err != nil || u.Fragment != "" || strings.ContainsFunc(u.Path, unicode.IsControl):
		return Location{}, errLocation
	case u.Scheme == "file" && u.Host == "" && u.RawQuery == "" && path.IsAbs(u.Path):
		return Location{Path: path.Clean(u.Path)}, nil
	case u.Scheme == "s3":
		return parseS3(u)
	}
	return Location{}, errLocation
}

func parseS3(u *url.URL) (Location, error) {
	query, err := url.ParseQuery(u.RawQuery)
	l := Location{Bucket: u.Host, Path: path.Clean("/" + u.Path)[1:], Endpoint: query.Get("endpoint"), Region: query.Get("region")}
	for name, values := range query {
		if name != "endpoint" && name != "region" || len(values) > 1 {
			err = errLocation
		}
	}
	switch {
	case err != nil:
		return Location{}, errors.New("after its ? it takes only endpoint=URL and region=REGION, each once, joined by &")
	case !bucketName.MatchString(l.Bucket):
		return Location{}, errors.New("s3:// must be followed by a bucket's name; a store's address goes at the end, as ?endpoint=https://HOST:PORT")
	case slices.Contains(strings.Split(u.Path, "/"), ".."):
		return Location{}, errors.New("its prefix has \"..\" in it; write the prefix in full")
	case !regionName.MatchString(l.Region):
		return Location{}, errors.New("its region is not valid; write the like of eu-west-1")
	case !query.Has("endpoint"):
		return l, nil
	}
	endpoint, ok := parseURL(l.Endpoint, "https")
	switch {
	case ok && endpoint.User != nil:
		return Location{}, errCredentialsInURL
	case !ok || !oneOf("http", "https")(endpoint.Scheme) || strings.Trim(endpoint.Path, "/") != "":
		return Location{}, errors.New("its endpoint is not valid; write the like of https://s3.example.com:9000, with no path")
	}
	l.Endpoint = endpoint.Scheme + "://" + endpoint.Host
	return l, nil
}

func parseDestination(s string) (Location, error) {
	if s = trimmed(s); s == "" {
		return Location{}, nil
	}
	return ParseLocation(s)
}

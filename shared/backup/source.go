package backup

import (
	"errors"
	"fmt"
	"path/filepath"

	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/spec"
)

// SecretLookup returns the value of a secret option.
type SecretLookup func(spec.SecretRef) (string, bool)

// AccessOf returns how a master reaches the S3 store of a location. The options' credentials and
// authority are for the destination's store, so they are left out for any other.
func AccessOf(s spec.Spec, l catalog.Location, lookup SecretLookup) (a api.StoreAccess, err error) {
	if l.Bucket == "" {
		return a, nil
	}
	value := func(option string, ref spec.SecretRef) string {
		text, held := lookup(ref)
		if ref != "" && !held {
			err = fmt.Errorf("this master has yet to get the value of %s", option)
		}
		return text
	}
	pulls, options := s.Pulls(), s.Backups()
	a.HTTPProxy, a.HTTPSProxy, a.NoProxy = value(catalog.OptHTTPProxy, pulls.HTTPProxy), value(catalog.OptHTTPSProxy, pulls.HTTPSProxy), pulls.NoProxy
	if options.Destination.Bucket != "" && options.Destination.Endpoint == l.Endpoint {
		a.Credentials, a.CA = value(catalog.OptBackupCredentials, options.Credentials), options.CA
	}
	return a, err
}

// ReadAccess puts the content of a file with credentials, and of one with an authority, into a. Either path may be empty.
func ReadAccess(a *api.StoreAccess, credentialsFile, caFile string) error {
	for _, f := range []struct {
		option, path string
		into         *string
	}{{catalog.OptBackupCredentials, credentialsFile, &a.Credentials}, {catalog.OptBackupCA, caFile, &a.CA}} {
		if f.path == "" {
			continue
		}
		content, err := readText(f.path)
		if err != nil {
			return fmt.Errorf("cannot read a file for the store: %w", err)
		}
		// The file has the same forms as the option.
		option, _ := catalog.ForRole(catalog.Master).Option(f.option)
		if err := option.Check(content); err != nil {
			return fmt.Errorf("cannot use %s: %w", f.path, err)
		}
		*f.into = content
	}
	return nil
}

// CheckAbsolute refuses an action's parameters that are set, but to no absolute path.
func CheckAbsolute(args catalog.Args, names ...string) error {
	for _, name := range names {
		if path := args[name]; path != "" && !filepath.IsAbs(path) {
			return fmt.Errorf("%s is not valid; give a path on the master that starts with /", name)
		}
	}
	return nil
}

// SourceOf reads the parameters of the restore action, and the files on this machine that they name.
func SourceOf(args catalog.Args, s spec.Spec, lookup SecretLookup) (source api.BackupSource, err error) {
	if err := CheckAbsolute(args, catalog.ParamPassphraseFile, catalog.ParamIdentityFile, catalog.ParamCredentialsFile, catalog.ParamCAFile); err != nil {
		return source, err
	}
	if source.Location, err = catalog.ParseLocation(args[catalog.ParamPath]); err != nil {
		return source, fmt.Errorf("%s is not valid: %w", catalog.ParamPath, err)
	}
	credentialsFile := args[catalog.ParamCredentialsFile]
	// With credentials from a file, a restore is worth trying though a secret option is missing.
	if source.Store, err = AccessOf(s, source.Location, lookup); err != nil && credentialsFile == "" {
		return source, fmt.Errorf("%w; add %s=PATH", err, catalog.ParamCredentialsFile)
	}
	if err := ReadAccess(&source.Store, credentialsFile, args[catalog.ParamCAFile]); err != nil {
		return source, err
	}
	if source.Location.Bucket != "" && source.Store.Credentials == "" {
		return source, fmt.Errorf("the options have no credentials for that store; add %s=PATH", catalog.ParamCredentialsFile)
	}
	switch passphraseFile, identityFile := args[catalog.ParamPassphraseFile], args[catalog.ParamIdentityFile]; {
	case passphraseFile != "" && identityFile != "":
		return source, fmt.Errorf("a backup has one kind of key; give %s or %s", catalog.ParamPassphraseFile, catalog.ParamIdentityFile)
	case passphraseFile != "":
		passphrase, err := ReadPassphrase(passphraseFile)
		source.Passphrase = string(passphrase)
		return source, err
	case identityFile != "":
		identities, err := ReadIdentities(identityFile)
		source.Identities = string(identities)
		return source, err
	}
	return source, nil
}

// KeyOf returns the key that a source brings.
func KeyOf(source api.BackupSource) (Key, error) {
	switch {
	case source.FileKey != nil:
		return FileKey(source.FileKey), nil
	case source.Identities != "":
		return Identities(source.Identities), nil
	case source.Passphrase != "":
		return Passphrase(source.Passphrase), nil
	}
	return nil, errors.New("a backup is encrypted; add " + catalog.ParamPassphraseFile + "=PATH, or for a scheduled one " + catalog.ParamIdentityFile + "=PATH")
}

package command

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"golang.org/x/net/http/httpproxy"
	"golang.org/x/term"

	"coven/cli/model"
	"coven/cli/restore"
	"coven/shared/agent/api"
	"coven/shared/backup"
	"coven/shared/backup/store"
	"coven/shared/catalog"
)

// standardStream stands for standard input or output, in place of a file.
const standardStream = "-"

func isTerminal(stream any) bool {
	f, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}

// isStream reports whether a path names something that a finished file must not be renamed over.
func isStream(path string) bool {
	info, err := os.Stat(path)
	return filepath.Dir(path) == "/dev" || err == nil && info.Mode()&(os.ModeDevice|os.ModeNamedPipe) != 0
}

func backupCommand(env *environment) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "backup -o FILE | --now",
		Short: "Write all that a restore needs to one encrypted file",
		Long: `Write a snapshot of etcd, the spec and all the cluster's keys to one encrypted file.
The file gets its name only once it is whole and has been read back. It holds no
volume's data and no image. With "-o -" it goes to standard output, and is whole
only if the command succeeds.

` + passphraseHelp + `

With --now, a master instead sends a backup to the option ` + catalog.OptBackupDestination + `, ahead
of the schedule. That one is encrypted to ` + catalog.OptBackupRecipients + `, and has no passphrase.`,
		Example: "  coven backup -o prod.backup\n  coven backup -o - --passphrase-file ~/.coven-passphrase | ssh vault 'cat >prod.backup'\n  coven backup --now",
		Args:    needs(0, 0),
	}
	path := cmd.Flags().StringP("output", "o", "", "the `FILE` to write, or - for standard output")
	overwrite := cmd.Flags().Bool("overwrite", false, "replace the file if it exists")
	now := cmd.Flags().Bool("now", false, "have a master send a backup to the cluster's destination")
	source := addPassphrase(cmd)
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		switch {
		case *now && (*path != "" || *overwrite || source.file != ""):
			return usagef("--now sends the backup to the cluster's destination, so it takes no file and no passphrase")
		case !*now && *path == "":
			return usagef("name the file to write with -o FILE, or pass --now")
		case catalog.IsURL(*path):
			return usagef("-o takes a file; for a store, set the masters' option %s and pass --now", catalog.OptBackupDestination)
		case isStream(*path):
			return usagef("%s is a device or a pipe; write to it with: -o - >%[1]s", *path)
		case *path == standardStream && isTerminal(cmd.OutOrStdout()):
			return usagef("a backup is not text, so it is not written to a terminal; pipe it to a command, or name a file with -o FILE")
		}
		return nil
	}
	cmd.RunE = env.onModel(func(cmd *cobra.Command, m *model.Model, _ model.Observation, _ []string) error {
		if *now {
			return backupNow(cmd, m)
		}
		if err := backup.CheckFree(*path); err != nil && !*overwrite && *path != standardStream {
			return fmt.Errorf("%w, or pass --overwrite", err)
		}
		passphrase, err := source.read(cmd, true)
		if err != nil {
			return err
		}
		if *path == standardStream {
			b, err := restore.BackupToPipe(cmd.Context(), m, cmd.OutOrStdout(), passphrase)
			if err == nil {
				describeBackup(cmd.ErrOrStderr(), "Wrote a whole backup", b)
			}
			return err
		}
		b, err := restore.Backup(cmd.Context(), m, *path, passphrase, *overwrite)
		if err == nil {
			describeBackup(cmd.OutOrStdout(), "Wrote and verified "+b.Path, b)
		}
		return err
	})
	return cmd
}

func describeBackup(w io.Writer, done string, b backup.File) {
	fmt.Fprintf(w, "%s: model %s at revision %d, Kubernetes %s\nSHA-256: %s\n", done, b.Saved.Model, b.Saved.Spec.Revision, b.Versions.Kubernetes, b.SHA256)
}

func backupNow(cmd *cobra.Command, m *model.Model) error {
	results, err := restore.BackupNow(cmd.Context(), m)
	if err != nil {
		return err
	}
	fmt.Fprintln(cmd.OutOrStdout(), "Wrote and verified", results[api.ResultURL])
	if warning := results[api.ResultWarning]; warning != "" {
		fmt.Fprintln(cmd.ErrOrStderr(), "WARNING", warning)
	}
	return nil
}

// storedBackup is one entry in the output of "coven backups".
type storedBackup struct {
	URL   string    `json:"url"`
	Model string    `json:"model"`
	Taken time.Time `json:"taken"`
	Bytes int64     `json:"bytes"`
}

func backupsCommand(env *environment) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "backups [URL]",
		Short: "List the scheduled backups at a destination",
		Long: `List the scheduled backups at the model's destination, oldest first. A master reads
the list, with the model's credentials. Given a destination's URL or folder, the
command reads it itself, and needs no cluster.

` + storeHelp,
		Example: "  coven backups\n  coven backups 's3://backups/prod?endpoint=https://s3.example.com' --credentials-file s3.keys",
		Args:    needs(0, 1),
	}
	access, format := addStoreFlags(cmd), addFormat(cmd, formatTabular)
	show := func(at catalog.Location, entries []store.Entry) error {
		list, rows := []storedBackup{}, [][]string{{"Taken", "Model", "Size", "URL"}}
		for _, e := range entries {
			url := at.Join(e.Name()).String()
			list = append(list, storedBackup{URL: url, Model: e.Model, Taken: e.Taken, Bytes: e.Bytes})
			rows = append(rows, []string{e.Taken.Format(time.RFC3339), e.Model, humanize.IBytes(uint64(e.Bytes)), url})
		}
		if len(entries) == 0 && !format.structured() {
			fmt.Fprintf(cmd.ErrOrStderr(), "There is no scheduled backup at %s.\n", at)
			return nil
		}
		return writeTable(cmd.OutOrStdout(), format, list, rows)
	}
	ofModel := env.onModel(func(cmd *cobra.Command, m *model.Model, o model.Observation, _ []string) error {
		entries, err := restore.StoredBackups(cmd.Context(), m)
		if err != nil {
			return err
		}
		return show(o.View.Spec.Backups().Destination, entries)
	})
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 && *access != (storeFlags{}) {
			return usagef("a master lists the model's destination with its own credentials; to use yours, give the URL too")
		}
		if len(args) == 0 {
			return ofModel(cmd, args)
		}
		at, way, err := access.read(args[0])
		if err != nil {
			return err
		}
		from, err := store.Open(at, way)
		if err != nil {
			return err
		}
		entries, err := from.List(cmd.Context())
		if err != nil {
			return err
		}
		return show(at, entries)
	}
	return cmd
}

const storeHelp = `An S3 store's credentials come only from --credentials-file, which has the forms of
the option ` + catalog.OptBackupCredentials + `. HTTPS_PROXY, HTTP_PROXY and NO_PROXY are heeded.`

// storeFlags say how this computer reaches an S3 store.
type storeFlags struct{ credentialsFile, caFile string }

func addStoreFlags(cmd *cobra.Command) *storeFlags {
	f := &storeFlags{}
	cmd.Flags().StringVar(&f.credentialsFile, "credentials-file", "", "a `FILE` with the credentials of the S3 store")
	cmd.Flags().StringVar(&f.caFile, "ca-file", "", "a PEM `FILE` with a private authority that signed the store's certificate")
	return f
}

// read takes a URL or a path, and returns it with the way to reach it.
func (f *storeFlags) read(arg string) (at catalog.Location, access api.StoreAccess, err error) {
	if !catalog.IsURL(arg) {
		at.Path, err = filepath.Abs(arg)
		return at, access, err
	}
	if at, err = catalog.ParseLocation(arg); err != nil {
		return at, access, usagef("cannot use the URL: %w", err)
	}
	if at.Bucket != "" && f.credentialsFile == "" {
		return at, access, usagef("the store needs credentials, and none are taken from the environment; pass --credentials-file")
	}
	proxy := httpproxy.FromEnvironment()
	access = api.StoreAccess{HTTPProxy: proxy.HTTPProxy, HTTPSProxy: proxy.HTTPSProxy, NoProxy: strings.Split(proxy.NoProxy, ",")}
	err = backup.ReadAccess(&access, f.credentialsFile, f.caFile)
	return at, access, err
}

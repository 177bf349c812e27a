package spec

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"coven/shared/catalog"
)

// ControlPlane is the options of the masters' static pods.
type ControlPlane struct {
	// Flags holds the extra arguments, by the names of their options.
	Flags                             map[string][]catalog.Flag
	FeatureGates, RuntimeConfig       catalog.Switches
	EnableAdmission, DisableAdmission []string
	AuditPolicy                       string
	AuditWebhook, Files               SecretRef
	Profile                           catalog.Profile
}

// ControlPlane returns the options of the masters' static pods.
func (s Spec) ControlPlane() ControlPlane { return s.Master().controlPlane() }

func (a Application) controlPlane() ControlPlane {
	v := a.Settings()
	return ControlPlane{
		Flags: map[string][]catalog.Flag{
			catalog.OptAPIArgs: v.APIArgs, catalog.OptControllerManagerArgs: v.ControllerManagerArgs,
			catalog.OptSchedulerArgs: v.SchedulerArgs, catalog.OptEtcdArgs: v.EtcdArgs,
		},
		FeatureGates: v.FeatureGates, RuntimeConfig: v.RuntimeConfig, EnableAdmission: v.EnableAdmission, DisableAdmission: v.DisableAdmission,
		AuditPolicy: v.AuditPolicy, AuditWebhook: a.secret(catalog.OptAuditWebhook), Files: a.secret(catalog.OptExtraFiles),
		Profile: v.Profile,
	}
}

var extraFile = regexp.MustCompile(regexp.QuoteMeta(catalog.ExtraFilesDir) + `/([A-Za-z0-9_.-]+)`)

// FilesOf picks, from the extra files, those that a program reads: those that
// the flags in its option name, and those that such a file mentions.
func (c ControlPlane) FilesOf(option string, files map[string]string) ([]string, error) {
	var read []string
	for _, f := range c.Flags[option] {
		for _, match := range extraFile.FindAllStringSubmatch(f.Value, -1) {
			if option == catalog.OptEtcdArgs {
				return nil, fmt.Errorf("%s names %s, and etcd gets no extra files; remove it", f.Name, match[0])
			}
			if _, ok := files[match[1]]; !ok {
				return nil, fmt.Errorf("%s names %s, and %s has no such file; set the two options together", f.Name, match[0], catalog.OptExtraFiles)
			}
			read = append(read, match[1])
		}
	}
	for i := 0; i < len(read); i++ {
		for name := range files {
			if !slices.Contains(read, name) && strings.Contains(files[read[i]], name) {
				read = append(read, name)
			}
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(read))), nil
}

// check lists the faults that only show when two options are read together.
func (c ControlPlane) check(app string) (faults []*FieldError) {
	if c.AuditWebhook != "" && c.AuditPolicy == "" && !c.Profile.Hardens() {
		faults = append(faults, &FieldError{app, catalog.OptAuditWebhook, errors.New("without a policy there are no events; set " + catalog.OptAuditPolicy + " too")})
	}
	for _, name := range c.DisableAdmission {
		if slices.Contains(c.EnableAdmission, name) {
			faults = append(faults, &FieldError{app, catalog.OptDisableAdmission, fmt.Errorf("%s is in %s too; keep one", name, catalog.OptEnableAdmission)})
		}
	}
	// Once the files are sealed, only a master can read them, and it checks them as it renders.
	if c.Files.Valid() {
		return faults
	}
	files, err := catalog.ParseFiles(string(c.Files))
	if err != nil {
		return append(faults, &FieldError{app, catalog.OptExtraFiles, err})
	}
	for _, option := range slices.Sorted(maps.Keys(c.Flags)) {
		if _, err := c.FilesOf(option, files); err != nil {
			faults = append(faults, &FieldError{app, option, err})
		}
	}
	return faults
}

// QuotaFlag is etcd's own flag for its quota.
const QuotaFlag = "quota-backend-bytes"

// NoQuota stands for a quota that is switched off.
const NoQuota = math.MaxInt64

// EtcdQuota is the size at which the spec has etcd stop taking writes.
type EtcdQuota struct {
	// Bytes is zero if each master chooses its own.
	Bytes int64
	// ByFlag is set if etcd's extra arguments give the quota. They win over the option.
	ByFlag bool
}

// EtcdQuota returns the quota that etcd gets.
func (s Spec) EtcdQuota() EtcdQuota {
	v := s.Master().Settings()
	quota := EtcdQuota{Bytes: v.EtcdQuota}
	for _, f := range v.EtcdArgs {
		if f.Name == QuotaFlag {
			// etcd itself refuses a value that is no number, which fails the rollout.
			given, _ := strconv.ParseInt(f.Value, 0, 64)
			quota = EtcdQuota{Bytes: QuotaOfFlag(given), ByFlag: true}
		}
	}
	return quota
}

// QuotaOfFlag is the quota that a value of QuotaFlag gives etcd.
func QuotaOfFlag(value int64) int64 {
	switch {
	case value < 0:
		return NoQuota
	case value == 0:
		return catalog.EtcdOwnQuota
	}
	return value
}

package spec

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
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
}

// ControlPlane reads them from a valid spec.
func (s Spec) ControlPlane() ControlPlane {
	option := s.options(s.MasterApp())
	c := ControlPlane{
		Flags: map[string][]catalog.Flag{}, FeatureGates: s.featureGates(),
		AuditWebhook: SecretRef(option(catalog.OptAuditWebhook)), Files: SecretRef(option(catalog.OptExtraFiles)),
	}
	for _, name := range []string{catalog.OptAPIArgs, catalog.OptControllerManagerArgs, catalog.OptSchedulerArgs, catalog.OptEtcdArgs} {
		c.Flags[name], _ = catalog.ParseFlags(option(name))
	}
	c.RuntimeConfig, _ = catalog.ParseRuntimeConfig(option(catalog.OptRuntimeConfig))
	c.EnableAdmission, _ = catalog.ParsePlugins(option(catalog.OptEnableAdmission))
	c.DisableAdmission, _ = catalog.ParsePlugins(option(catalog.OptDisableAdmission))
	if docs, _ := catalog.Documents(option(catalog.OptAuditPolicy)); len(docs) > 0 {
		// As JSON, so that a new comment or layout restarts nothing.
		c.AuditPolicy = string(docs[0])
	}
	return c
}

func (s Spec) featureGates() catalog.Switches {
	gates, _ := catalog.ParseFeatureGates(s.options(s.MasterApp())(catalog.OptFeatureGates))
	return gates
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

// check lists the faults that lie between the options.
func (c ControlPlane) check(app string) (faults []*FieldError) {
	if c.AuditWebhook != "" && c.AuditPolicy == "" {
		faults = append(faults, &FieldError{app, catalog.OptAuditWebhook, errors.New("without a policy there are no events; set " + catalog.OptAuditPolicy + " too")})
	}
	for _, name := range c.DisableAdmission {
		if slices.Contains(c.EnableAdmission, name) {
			faults = append(faults, &FieldError{app, catalog.OptDisableAdmission, fmt.Errorf("%s is in %s too; keep one", name, catalog.OptEnableAdmission)})
		}
	}
	// Once the files are sealed, only a master can look.
	if files, err := catalog.ParseFiles(string(c.Files)); err == nil && !c.Files.Valid() {
		for _, option := range slices.Sorted(maps.Keys(c.Flags)) {
			if _, err := c.FilesOf(option, files); err != nil {
				faults = append(faults, &FieldError{app, option, err})
			}
		}
	}
	return faults
}

// Addons is the options of the add-ons.
type Addons struct {
	ProxyFlags   []catalog.Flag
	ProxyConfig  catalog.Mapping
	FeatureGates catalog.Switches
	Patches      []catalog.Patch
	ProxyMode    catalog.ProxyMode
}

// Addons reads them from a valid spec.
func (s Spec) Addons() Addons {
	option := s.options(s.MasterApp())
	a := Addons{FeatureGates: s.featureGates(), ProxyMode: catalog.ProxyMode(option(catalog.OptProxyMode))}
	a.ProxyFlags, _ = catalog.ParseFlags(option(catalog.OptProxyArgs))
	a.ProxyConfig, _ = catalog.ParseProxyConfig(option(catalog.OptProxyConfig))
	a.Patches, _ = catalog.ParsePatches(option(catalog.OptAddonPatches))
	return a
}

// Metrics reports whether the cluster runs metrics-server.
func (s Spec) Metrics() bool {
	on, _ := catalog.ParseBool(s.options(s.MasterApp())(catalog.OptEnableMetrics))
	return on
}

// Kubelet is the options of one application's kubelets.
type Kubelet struct {
	Flags         []catalog.Flag
	Config        catalog.Mapping
	FeatureGates  catalog.Switches
	CRISocket     string
	ExternalCloud bool
}

// Kubelet reads them from a valid spec.
func (s Spec) Kubelet(app string) Kubelet {
	option := s.options(app)
	k := Kubelet{FeatureGates: s.featureGates(), CRISocket: s.CRISocket(app), ExternalCloud: s.ExternalCloud()}
	k.Flags, _ = catalog.ParseFlags(option(catalog.OptKubeletArgs))
	k.Config, _ = catalog.ParseKubeletConfig(option(catalog.OptKubeletConfig))
	return k
}

// Sysctls reads an application's kernel settings from a valid spec, by their
// paths under /proc/sys.
func (s Spec) Sysctls(app string) map[string]string {
	settings, _ := catalog.ParseSysctls(s.options(app)(catalog.OptSysctl))
	return settings
}

// Pulls is the options that say how every node pulls images.
type Pulls struct {
	Registries, HTTPProxy, HTTPSProxy SecretRef
	NoProxy                           []string
}

// Pulls reads them from a valid spec.
func (s Spec) Pulls() Pulls {
	option := s.options(s.MasterApp())
	p := Pulls{
		Registries: SecretRef(option(catalog.OptRegistries)),
		HTTPProxy:  SecretRef(option(catalog.OptHTTPProxy)), HTTPSProxy: SecretRef(option(catalog.OptHTTPSProxy)),
	}
	p.NoProxy, _ = catalog.ParseNoProxy(option(catalog.OptNoProxy))
	return p
}

package hosts

// SELinuxPackages are those of the VMs' image that can boot with SELinux.
const SELinuxPackages = "selinux-policy-default,policycoreutils,selinux-utils"

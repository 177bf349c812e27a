description: An overlay that gives pods and Services IPv6 addresses too.
applications:
  master:
    options:
      # Each node needs an IPv6 address on the link of its IPv4 one. Local machines get one.
      pod-cidr: 10.1.0.0/16,fd00:10:1::/48
      service-cidr: 10.152.183.0/24,10.152.192.0/20,fd00:10:152::/112

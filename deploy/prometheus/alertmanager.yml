# Merge the inner route and the inhibit rules into your alertmanager.yml, and give the route your own receiver.
route:
  receiver: pager
  routes:
    - matchers: ['alertname =~ "Hostcheck.+"']
      # The devices and hosts of one cause share a page.
      group_by: [alertname, cause]
      group_wait: 30s
      group_interval: 1m

receivers:
  - name: pager

inhibit_rules:
  # A source mutes its victims.
  - source_matchers: ['alertname =~ "Hostcheck.+"', 'role = "source"']
    target_matchers: ['alertname =~ "Hostcheck.+"', 'role = "victim"']
    equal: [cause]

  # A cause that is critical on one device mutes its warnings on others.
  - source_matchers: ['alertname = "HostcheckCritical"', 'role = "source"']
    target_matchers: ['alertname = "HostcheckWarning"']
    equal: [cause]

  # A lost device or a dead driver is why a host can no longer be seen in full.
  - source_matchers: ['alertname =~ "Hostcheck(Critical|Warning)"', 'rule =~ "device-missing|gpu-driver-unresponsive"']
    target_matchers: ['alertname =~ "Hostcheck(CoveragePartial|RuleSkipped)"']
    equal: [instance]

  # Partial coverage is why rules are skipped.
  - source_matchers: ['alertname = "HostcheckCoveragePartial"']
    target_matchers: ['alertname = "HostcheckRuleSkipped"']
    equal: [instance]

  # A link that already has an alarm needs no page for its error ratio.
  - source_matchers: ['alertname =~ "Hostcheck(Critical|Warning)"', 'rule =~ "rdma-link-.+"']
    target_matchers: ['alertname = "HostcheckErrorRatioGrowing"']
    equal: [instance]

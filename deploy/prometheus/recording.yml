groups:
  - name: hostcheck-fleet
    rules:
      - record: instance:hostcheck_status:max
        expr: max by (instance) (hostcheck_status)

      - record: status:hostcheck_hosts:count
        expr: count_values("status", instance:hostcheck_status:max)

      - record: rule:hostcheck_failing_hosts:sum
        expr: sum by (rule) (max by (instance, rule) (hostcheck_rule_failed))

      - record: rule:hostcheck_skipping_hosts:sum
        expr: sum by (rule) (max by (instance, rule) (hostcheck_rule_skipped))

      - record: firmware:hostcheck_fabric_nics:count
        expr: count by (firmware) (max by (instance, nic, firmware) (hostcheck_nic_info{role="fabric"}))

      # Ten minutes hold several of the timer's runs.
      - record: instance_nic:hostcheck_port_pause_received_seconds:rate10m
        expr: max by (instance, nic) (rate(hostcheck_port_pause_received_seconds_total[10m]))

      # This carries itself forward for a week, which costs far less than looking back over one.
      - record: instance_rule:hostcheck_rule_last_checked:timestamp
        expr: |
          (min by (instance, rule) (hostcheck_rule_skipped) == 0) + time()
          or
          last_over_time(instance_rule:hostcheck_rule_last_checked:timestamp[1h]) > time() - 7 * 86400

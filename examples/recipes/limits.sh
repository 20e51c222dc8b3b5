#!/bin/sh
# limits.sh CUSTOMER COMMAND...
# At most one call a minute for each customer, and the rest are skipped.
# At most three calls at a time for all customers together, and the rest wait.
customer=$1
shift
exec lockspan run --once --keep 1m --no-wait "export/$customer" -- \
    lockspan run --permits 3 --timeout 5m export-service -- "$@"

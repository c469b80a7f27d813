#!/bin/bash
# Starts the driver or an executor, as Spark's pods ask. PyPI's pyspark comes with no entry point.
set -euo pipefail

if [[ $1 == driver ]]; then
    # The node has no DNS, so executors call the driver by its address and not by its Service.
    exec "$SPARK_HOME/bin/spark-submit" --deploy-mode=client \
        --conf="spark.driver."{host,bindAddress}"=$SPARK_DRIVER_BIND_ADDRESS" "${@:2}"
fi

options=("-Xmx$SPARK_EXECUTOR_MEMORY" --class-path "$SPARK_HOME/jars/*")
for variable in "${!SPARK_JAVA_OPT_@}"; do
    options+=("${!variable}")
done
exec "$JAVA_HOME/bin/java" "${options[@]}" \
    org.apache.spark.scheduler.cluster.k8s.KubernetesExecutorBackend \
    --app-id "$SPARK_APPLICATION_ID" --driver-url "$SPARK_DRIVER_URL" \
    --executor-id "$SPARK_EXECUTOR_ID" --podName "$SPARK_EXECUTOR_POD_NAME" \
    --hostname "$SPARK_EXECUTOR_POD_IP" --cores "$SPARK_EXECUTOR_CORES" \
    --resourceProfileId "$SPARK_RESOURCE_PROFILE_ID"

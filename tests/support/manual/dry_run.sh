# What a block of the manual runs with if it needs something that the sandbox lacks. Nothing is
# written to the cluster. With --help, a program still refuses a flag that it does not have.

kubectl() {
    if [ "$1" = apply ]; then
        command kubectl "$@" --dry-run=server
    else
        command kubectl "$@" --help > /dev/null
    fi
}

helm() {
    command helm "$@" --help > /dev/null
    if [[ $1 == install || $1 == upgrade ]]; then
        local argument kept=()
        for argument in "${@:2}"; do
            [[ $argument == --*reuse-values ]] || kept+=("$argument")
        done
        command helm template "${kept[@]}" > /dev/null
    fi
}

reconciler() { TYPER_USE_RICH=0 command reconciler "$@" --help > /dev/null; }

make() { grep --quiet "^$1:" Makefile; }

# The webhooks judge a pod with the driver's annotations.
spark-submit() {
    local argument flags=() prefix=spark.kubernetes
    for argument in "$@"; do
        case $argument in
            $prefix.driver.annotation.*) flags+=("--annotations=${argument#$prefix.driver.annotation.}") ;;
            $prefix.scheduler.name=*) flags+=("--overrides={\"spec\": {\"schedulerName\": \"${argument#*=}\"}}") ;;
        esac
    done
    command kubectl run driver --image=spark --labels=spark-app-selector=spark-1 "${flags[@]}" \
        --dry-run=server --output=yaml | grep user.info > /dev/null
}

docker() { :; }
pip() { :; }

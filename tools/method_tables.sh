#!/usr/bin/env bash
# Trains every debiasing method and compares them, for the two tables of docs/results.md.
# Two runs share the machine, on one thread each. Started again, it goes on where it stopped.
set -euo pipefail

usage() {
    echo "usage: $0 vrd VRD_FOLDER OUTPUT | demo FOLDER_OF_SGG_D2_DEMO OUTPUT" >&2
    exit 2
}
(($# == 3)) || usage
table=$1 source=$2 output=$3
H=MODEL.RELATION_HEAD
export OMP_NUM_THREADS=1
trained=()
running=0

# train NAME SEED [KEY VALUE]...
train() {
    local folder=$output/$1_$2
    trained+=("$1=$folder/model_final.pth")
    wait_until_running 1
    echo "Training $folder"
    mkdir -p "$output"
    sgg-d2 train --resume --config-file "${common[@]}" TEST.EVAL_PERIOD 0 SEED "$2" \
        DETECTOR_CACHE.DIR "$output/cache" OUTPUT_DIR "$folder" "${@:3}" >"$folder.log" 2>&1 ||
        { tail -n 3 "$folder.log" >&2 && exit 1; } &
    running=$((running + 1))
}

wait_until_running() {
    for (( ; running > $1; running--)); do
        wait -n || { wait && exit 1; }
    done
}

# These rows are read with one scoring, so nothing is fitted after training.
train_others() {
    local plain=(MODEL.DEBIAS.AUTO.ENABLED False MODEL.DEBIAS.TRAIN_EST.MAX_IMAGES 0)
    local method
    for method in reweight focal resample pcpl distill-uniform distill-certainty; do
        train "$method" 0 "${plain[@]}" MODEL.DEBIAS.TRAINING "$method"
    done
    train Causal 0 "${plain[@]}" $H.PREDICTOR Causal
    train FREQ 0 "${plain[@]}" $H.PREDICTOR FREQ $H.FREQUENCY_BIAS.OVERLAP_ONLY False
    train FREQ+Overlap 0 "${plain[@]}" $H.PREDICTOR FREQ $H.FREQUENCY_BIAS.OVERLAP_ONLY True
    wait_until_running 0
    train stl 0 "${plain[@]}" MODEL.DEBIAS.TRAINING stl \
        MODEL.DEBIAS.STL.TEACHER "$output/MOTIFS_0/model_final.pth"
}

case $table in
vrd)
    common=(vrd/motifs_predcls_R_18 DATASETS.TRAIN "$source:train" DATASETS.VAL "$source:val")
    common+=(DATASETS.TEST "[]")
    for seed in 0 1 2; do
        train MOTIFS $seed
        train no-pixels $seed $H.VISUAL_DROPOUT 1.0
    done
    train_others
    report=(--test "$source:test" --cutoffs 50)
    ;;
demo)
    common=(demo/motifs MODEL.WEIGHTS "$source/detector/model_final.pth")
    common+=(DATASETS.TRAIN "$source/data/train.jsonl" DATASETS.VAL "$source/data/val.jsonl")
    train PredCls 0 $H.TASK predcls
    trained=() # It only lends its label frequencies.
    train MOTIFS 0 MODEL.DEBIAS.TRAIN_EST.MAX_IMAGES -1
    train_others
    report=(--test "$source/data/test.jsonl" --cutoffs 20 --true-frequencies "$source/results.json")
    report+=(--borrow "$output/PredCls_0/model_final.pth")
    ;;
*) usage ;;
esac

wait_until_running 0
unset OMP_NUM_THREADS
sgg-d2 compare --weights "${trained[@]}" "${report[@]}" --output "$output/compare"

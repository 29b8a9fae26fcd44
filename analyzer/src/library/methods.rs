//! The known methods, by receiver and name.

use std::sync::LazyLock;

use foldhash::{HashMap, HashMapExt};

use super::Effect::{self, *};
use super::{Gives as G, Output as O};
use crate::report::Purpose;

/// What a receiver has been resolved to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Receiver {
    /// Any value whose type is known, through std's traits for references and pointers.
    Any,
    Tensor,
    Device,
    /// A layer, a cache or a recurrent state of candle.
    Layer,
    /// A type that is known only to be a `Module`.
    Module,
    Builder,
    /// The result of unknown code. It is taken for a tensor only in a bridge, or on its way to a layer.
    Untyped,
    /// A model, seen from outside, where it may be in a `Loaded`.
    Loaded,
    Loader,
    /// A value that is known to hold no tensor.
    Plain,
    /// A vector, a slice, an array, a deque or a set.
    List,
    Map,
    Iterator,
    /// An `Option`, a `Result` or an entry of a map.
    Maybe,
    Cell,
}

#[rustfmt::skip]
pub(super) const METHODS: &[(Receiver, &[(Effect, &str)])] = &[
    (Receiver::Any, &[
        (Same, "clone to_owned into_owned as_ref as_deref borrow deref"),
        (SamePlace, "as_mut as_deref_mut borrow_mut deref_mut"),
        (Overwrites, "clone_from"),
        (Converts, "into"),
        (TriesToConvert, "try_into"),
        (Prints, "fmt to_string"),
        (Compares, "eq ne lt le gt ge cmp partial_cmp"),
    ]),
    (Receiver::Tensor, &[
        (Describes, "dim dims dims0 dims1 dims2 dims3 dims4 dims5 shape dtype rank elem_count layout stride id \
            is_contiguous is_fortran_contiguous is_variable track_op normalize_axis strided_index strided_blocks"),
        (Downloads, "to_scalar to_vec0 to_vec1 to_vec2 to_vec3 to_string save_safetensors write_npy write_bytes \
            storage_and_layout"),
        (Same, "detach as_tensor as_detached_tensor into_inner"),
        (Views, "reshape transpose t permute contiguous to_dtype narrow squeeze unsqueeze flatten flatten_to \
            flatten_from flatten_all get get_on_dim broadcast_as broadcast_left expand repeat roll flip unfold \
            pad_with_zeros pad_with_same cumsum log_sum_exp max_all min_all upsample_bilinear2d_with_scale"),
        (Indexes, "i"),
        // `split` is an extension that candle-transformers exports.
        (Chunks, "chunk split"),
        (Unary, "force_contiguous copy affine elu powf round_to sum sum_keepdim sum_all mean mean_keepdim mean_all \
            var var_keepdim max max_keepdim min min_keepdim argmax argmax_keepdim argmin argmin_keepdim \
            arg_sort_last_dim norm recip neg exp log sin cos tanh abs sqr sqrt gelu gelu_erf erf relu silu ceil \
            floor round sign zeros_like ones_like empty_like rand_like randn_like interpolate1d interpolate2d \
            upsample_nearest1d upsample_nearest2d upsample_bilinear2d avg_pool2d \
            avg_pool2d_with_stride max_pool2d max_pool2d_with_stride"),
        (UnaryPair, "sort_last_dim"),
        (Joins(Purpose::Sum), "add broadcast_add"),
        (Joins(Purpose::Attention), "matmul broadcast_matmul"),
        (Joins(Purpose::Write), "slice_set scatter_set scatter_add_set const_set zero_set one_set set inplace_op1 \
            inplace_op2 inplace_op3"),
        (Joins(Purpose::Other), "sub mul div maximum minimum pow cmp eq ne lt gt le ge clamp dot mv where_cond \
            embedding index_select index_add gather scatter scatter_add slice_scatter slice_scatter0 slice_assign \
            conv1d conv1d_with_algo conv2d conv2d_with_algo conv_transpose1d conv_transpose2d broadcast_mul \
            broadcast_sub broadcast_div broadcast_maximum broadcast_minimum broadcast_eq broadcast_ne broadcast_lt \
            broadcast_le broadcast_gt broadcast_ge broadcast_pow apply_op1 apply_op1_arc apply_op1_no_bwd apply_op2 \
            apply_op2_arc apply_op2_no_bwd apply_op3 apply_op3_arc apply_op3_no_bwd"),
        (GivesDevice, "device"),
        (Bridges, "to_device"),
        (Applies("forward"), "apply"),
        (Applies("forward_t"), "apply_t"),
    ]),
    (Receiver::Device, &[
        (Describes, "synchronize set_seed get_current_seed"),
        (TestsKind, "is_cpu is_cuda is_metal supports_bf16 bf16_default_to_f32"),
        (SameDevice, "same_device"),
        (NamesDevice, "location"),
    ]),
    (Receiver::Layer, &[
        (Describes, "config hidden_size eps momentum remove_mean is_scalar is_quantized dim head_dim batch_size \
            current_seq_len max_seq_len seq_len offset positions is_empty len reset reset_batch_index reset_state \
            shape dtype rank storage_size_in_bytes"),
        (Runs(O::MaybeTensor), "forward forward_t forward_diff forward_train forward_via_f16 indexed_moe_forward \
            indexed_moe_forward_placed embedding dequantize dequantize_placed dequantize_f16 states_to_tensor \
            cross_entropy"),
        (Runs(O::Any), "append step seq seq_init zero_state forward_all absorb_bn make_cache indices_and_mask cat2 \
            narrow split apply indexed_gemv attn_mask"),
        (Runs(O::Nothing), "data"),
        (Shows(O::Tensor), "weight embeddings running_mean running_var h c mask"),
        (Shows(O::MaybeTensor), "bias"),
        (Shows(O::MaybeTwoTensors), "weight_and_bias"),
        (Shows(O::Device), "device"),
        (Shows(O::Any), "k_cache v_cache k_cache_mut v_cache_mut k_mut v_mut into_inner all_data current_data k v kv \
            as_option"),
    ]),
    (Receiver::Module, &[(Runs(O::MaybeTensor), "forward forward_t")]),
    (Receiver::Builder, &[
        (Describes, "prefix dtype contains_tensor"),
        (Same, "root set_prefix push_prefix pp to_dtype set_dtype rename"),
        (Reads, "get get_with_hints get_with_hints_dtype get_unchecked get_unchecked_dtype"),
        (GivesDevice, "device"),
    ]),
    (Receiver::Untyped, &[(GivesDevice, "device"), (Bridges, "to_device"), (Applies("forward"), "apply"),
        (Applies("forward_t"), "apply_t")]),
    (Receiver::Loaded, &[
        (Describes, "plan free save save_trained save_adapters"),
        (DeviceOfChild, "device_of"),
        (ForRequest, "for_request"),
        (Shows(O::Device), "input_device"),
        (Shows(O::Any), "vars named_vars"),
    ]),
    (Receiver::Loader, &[(Loads, "load try_load")]),
    (Receiver::Plain, &[(Then, "then"), (ThenSome, "then_some"), (Prints, "field entry entries key value"),
        (Downloads, "sample sample_f")]),
    (Receiver::List, &[
        (Describes, "len is_empty capacity reserve reserve_exact try_reserve try_reserve_exact shrink_to \
            shrink_to_fit clear element_offset is_ascii eq_ignore_ascii_case make_ascii_lowercase \
            make_ascii_uppercase to_ascii_lowercase to_ascii_uppercase escape_ascii trim_ascii trim_ascii_start \
            trim_ascii_end utf8_chunks"),
        (Same, "as_slice to_vec into_vec into_boxed_slice leak each_ref"),
        (SamePlace, "as_mut_slice make_contiguous"),
        (Iterates, "iter par_iter"),
        (IntoItems, "into_iter into_par_iter"),
        (IteratesMut, "iter_mut par_iter_mut"),
        (Maps, "map"),
        (Gets(None), "get get_unchecked"),
        (Gets(Some(0)), "first front"),
        (Gets(Some(-1)), "last back"),
        (GetsMut(None), "get_mut get_unchecked_mut"),
        (GetsMut(Some(0)), "first_mut front_mut"),
        (GetsMut(Some(-1)), "last_mut back_mut"),
        (Looks(G::Nothing), "binary_search_by partition_point is_sorted_by"),
        (Looks(G::Items), "range"),
        (Looks(G::List), "repeat"),
        (Looks(G::MaybeList), "first_chunk last_chunk as_array"),
        (Looks(G::Lists), "chunks chunks_exact rchunks rchunks_exact windows array_windows chunk_by split \
            split_inclusive rsplit splitn rsplitn par_chunks par_chunks_exact"),
        (Looks(G::TwoLists), "split_at split_at_unchecked as_slices"),
        (Looks(G::MaybeTwoLists), "split_at_checked split_first_chunk split_last_chunk"),
        (Looks(G::MaybeElementAndList), "split_first split_last"),
        (Looks(G::Any), "as_chunks as_rchunks as_chunks_unchecked"),
        (Lends(G::Items), "range_mut"),
        (Lends(G::List), "each_mut get_disjoint_unchecked_mut"),
        (Lends(G::MaybeList), "first_chunk_mut last_chunk_mut as_mut_array get_disjoint_mut"),
        (Lends(G::Lists), "chunks_mut chunks_exact_mut rchunks_mut rchunks_exact_mut chunk_by_mut split_mut \
            split_inclusive_mut rsplit_mut splitn_mut rsplitn_mut par_chunks_mut par_chunks_exact_mut"),
        (Lends(G::TwoLists), "split_at_mut split_at_mut_unchecked as_mut_slices"),
        (Lends(G::MaybeTwoLists), "split_at_mut_checked split_first_chunk_mut split_last_chunk_mut"),
        (Lends(G::MaybeElementAndList), "split_first_mut split_last_mut"),
        (Lends(G::Any), "as_chunks_mut as_rchunks_mut as_chunks_unchecked_mut as_flattened_mut"),
        (Searches(G::Nothing), "contains starts_with ends_with binary_search binary_search_by_key is_sorted \
            is_sorted_by_key"),
        (Searches(G::MaybeList), "strip_prefix strip_suffix"),
        (Reorders(G::Nothing), "reverse swap rotate_left rotate_right retain retain_mut dedup_by sort_by \
            sort_unstable_by truncate copy_within extend_from_within"),
        (Reorders(G::Element), "remove swap_remove"),
        (Reorders(G::MaybeElement), "pop pop_if pop_back pop_front pop_back_if pop_front_if swap_remove_front \
            swap_remove_back split_off_first split_off_last split_off_first_mut split_off_last_mut"),
        (Reorders(G::Items), "drain extract_if"),
        (Reorders(G::List), "split_off split_off_mut"),
        (Reorders(G::Any), "select_nth_unstable_by"),
        (Sorts(G::Nothing), "sort sort_by_key sort_by_cached_key sort_unstable sort_unstable_by_key dedup \
            dedup_by_key"),
        (Sorts(G::Any), "select_nth_unstable select_nth_unstable_by_key"),
        (Stores(G::Nothing), "push push_back push_front insert resize fill"),
        (Stores(G::Element), "push_mut push_back_mut push_front_mut insert_mut"),
        (StoresMade, "resize_with fill_with"),
        (Extends(G::Nothing), "extend extend_from_slice append copy_from_slice clone_from_slice"),
        (Extends(G::Items), "splice"),
        (Concatenates, "concat join connect as_flattened into_flattened"),
    ]),
    (Receiver::Map, &[
        (Describes, "len is_empty capacity reserve try_reserve shrink_to shrink_to_fit clear contains_key hasher"),
        (Iterates, "iter range"),
        (IntoItems, "into_iter"),
        (IteratesMut, "iter_mut range_mut"),
        (Keys, "keys into_keys"),
        (Values, "values into_values"),
        (ValuesMut, "values_mut"),
        (Entry, "entry"),
        (Gets(None), "get"),
        (GetsMut(None), "get_mut"),
        (Looks(G::MaybeEntry), "get_key_value first_key_value last_key_value"),
        (Reorders(G::Nothing), "retain"),
        (Reorders(G::MaybeElement), "remove"),
        (Reorders(G::MaybeEntry), "remove_entry pop_first pop_last"),
        (Reorders(G::Items), "drain extract_if"),
        (Stores(G::MaybeElement), "insert"),
        (Extends(G::Nothing), "extend append"),
    ]),
    (Receiver::Iterator, &[
        (Describes, "count len size_hint"),
        (Iterates, "into_iter into_par_iter peekable fuse take cloned copied"),
        (Enumerates, "enumerate"),
        (Zips, "zip"),
        (Chains, "chain"),
        (Maps, "map"),
        (FlatMaps, "flat_map filter_map map_while"),
        (FindsMapped, "find_map"),
        (Scans, "scan"),
        (Flattens, "flatten"),
        (ForEach, "for_each try_for_each"),
        (Folds, "fold rfold"),
        (TryFolds, "try_fold try_rfold"),
        (Reduces, "reduce"),
        (Sums, "sum product"),
        (Collects, "collect"),
        (Unzips, "unzip"),
        (Looks(G::Nothing), "any all position rposition is_sorted_by"),
        (Looks(G::MaybeElement), "next next_back nth nth_back last peek find rfind next_if max_by min_by"),
        (Looks(G::Items), "rev cycle skip step_by filter take_while skip_while inspect by_ref"),
        (Looks(G::List), "as_slice as_mut_slice into_slice"),
        (Looks(G::TwoLists), "partition"),
        (Searches(G::Nothing), "is_sorted is_sorted_by_key"),
        (Searches(G::MaybeElement), "max min max_by_key min_by_key next_if_eq"),
    ]),
    (Receiver::Maybe, &[
        (Describes, "is_some is_none is_ok is_err"),
        (Same, "cloned copied"),
        (Takes, "take"),
        (Keeps, "ok transpose as_pin_ref bt"),
        (SamePlace, "as_pin_mut"),
        (Iterates, "iter as_slice"),
        (IntoItems, "into_iter"),
        (IteratesMut, "iter_mut as_mut_slice"),
        (Unwraps, "unwrap expect unwrap_unchecked flatten"),
        (MapsError, "ok_or ok_or_else map_err inspect_err context with_context"),
        (GivesError, "err unwrap_err expect_err unwrap_err_unchecked is_err_and"),
        (UnwrapsOr, "unwrap_or"),
        (UnwrapsOrElse, "unwrap_or_else"),
        (UnwrapsOrDefault, "unwrap_or_default"),
        (Or, "or xor"),
        (OrElse, "or_else"),
        (And, "and"),
        (AndThen, "and_then"),
        (Maps, "map"),
        (MapsOr, "map_or"),
        (MapsOrElse, "map_or_else"),
        (Tests, "is_some_and is_none_or is_ok_and"),
        (Filters, "filter inspect take_if and_modify"),
        (Zips, "zip"),
        (Unzips, "unzip"),
        (Replaces, "replace"),
        (Inserts, "insert"),
        (Fills, "get_or_insert get_or_insert_default"),
        (FillsEntry, "or_insert or_default"),
        (FillsWith, "get_or_insert_with"),
        (FillsEntryWith, "or_insert_with or_insert_with_key"),
    ]),
    (Receiver::Cell, &[
        (Opens, "borrow borrow_mut get_mut take into_inner set replace wait deref"),
        (TriesToOpen, "lock try_lock read write try_read try_write try_borrow try_borrow_mut get"),
        (Initialises, "get_or_init get_or_try_init"),
        (With, "with try_with with_borrow with_borrow_mut"),
    ]),
];

pub(crate) fn method(receiver: Receiver, name: &str) -> Option<Effect> {
    type ByName = HashMap<&'static str, Vec<(Receiver, Effect)>>;
    static BY_NAME: LazyLock<ByName> = LazyLock::new(|| {
        let mut by_name = ByName::with_capacity(1024);
        for (receiver, rows) in METHODS {
            for (effect, names) in *rows {
                for name in names.split_ascii_whitespace() {
                    by_name.entry(name).or_default().push((*receiver, *effect));
                }
            }
        }
        by_name
    });
    let mut rows = BY_NAME.get(name)?.iter();
    rows.find_map(|(listed, effect)| (*listed == receiver).then_some(*effect))
}

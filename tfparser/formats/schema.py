"""The protobuf schema of TensorFlow's files, restricted to the fields that inference needs.

The messages are in a private descriptor pool, so that TensorFlow's own can be loaded in the same process.
"""

from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

type Message = Any
"""An instance of one of the classes below. They are created at run time, so their fields have no static types."""

_DATA_TYPES = """INVALID FLOAT DOUBLE INT32 UINT8 INT16 INT8 STRING COMPLEX64 INT64 BOOL QINT8 QUINT8 QINT32 BFLOAT16
    QINT16 QUINT16 UINT16 COMPLEX128 HALF RESOURCE VARIANT UINT32 UINT64 FLOAT8_E5M2 FLOAT8_E4M3FN FLOAT8_E4M3FNUZ
    FLOAT8_E4M3B11FNUZ FLOAT8_E5M2FNUZ INT4 UINT4 INT2 UINT2 FLOAT4_E2M1FN"""
DATA_TYPE_NAMES = dict(enumerate(_DATA_TYPES.split()))
REFERENCE_OFFSET = 100

# Full types are never read. A text graph may contain them, so the names are known, but the numbers are arbitrary.
_FULL_TYPES = """UNSET VAR ANY PRODUCT NAMED FOR_EACH CALLABLE TENSOR ARRAY OPTIONAL LITERAL ENCODED SHAPE_TENSOR BOOL
    UINT8 UINT16 UINT32 UINT64 INT8 INT16 INT32 INT64 HALF FLOAT DOUBLE BFLOAT16 COMPLEX64 COMPLEX128 STRING DATASET
    RAGGED ITERATOR MUTEX_LOCK LEGACY_VARIANT"""

_ENUMS = {
    "DataType": {f"DT_{name}": code for code, name in DATA_TYPE_NAMES.items()}
    | {f"DT_{name}_REF": code + REFERENCE_OFFSET for code, name in DATA_TYPE_NAMES.items() if code},
    "FullTypeId": {f"TFT_{name}": code for code, name in enumerate(_FULL_TYPES.split())},
}

# A field is `number:name:type`. `T*` is a list, `K>V` a map, and `T?` a member of the message's oneof.
# The GraphDef family is complete, so that a misspelled field in a text graph is an error. The others are partial.
_MESSAGES = {
    "GraphDef": "1:node:NodeDef* 2:library:Library 3:version:int32 4:versions:Versions 5:debug_info:GraphDebugInfo",
    "Versions": "1:producer:int32 2:min_consumer:int32 3:bad_consumers:int32*",
    "NodeDef": """1:name:string 2:op:string 3:input:string* 4:device:string 5:attr:string>AttrValue
        6:experimental_debug_info:NodeDebugInfo 7:experimental_type:FullType""",
    "AttrValue": """1:list:AttrList? 2:s:bytes? 3:i:int64? 4:f:float? 5:b:bool? 6:type:DataType? 7:shape:Shape?
        8:tensor:Tensor? 9:placeholder:string? 10:func:NamedAttrs?""",
    "AttrList": """2:s:bytes* 3:i:int64* 4:f:float* 5:b:bool* 6:type:DataType* 7:shape:Shape* 8:tensor:Tensor*
        9:func:NamedAttrs*""",
    "NamedAttrs": "1:name:string 2:attr:string>AttrValue",
    "Shape": "2:dim:Dimension* 3:unknown_rank:bool",
    "Dimension": "1:size:int64 2:name:string",
    "Tensor": """1:dtype:DataType 2:tensor_shape:Shape 3:version_number:int32 4:tensor_content:bytes 5:float_val:float*
        6:double_val:double* 7:int_val:int32* 8:string_val:bytes* 9:scomplex_val:float* 10:int64_val:int64*
        11:bool_val:bool* 12:dcomplex_val:double* 13:half_val:int32* 14:resource_handle_val:ResourceHandle*
        15:variant_val:Variant* 16:uint32_val:uint32* 17:uint64_val:uint64* 18:float8_val:bytes""",
    "ResourceHandle": """1:device:string 2:container:string 3:name:string 4:hash_code:uint64 5:maybe_type_name:string
        6:dtypes_and_shapes:TypedShape*""",
    "TypedShape": "1:dtype:DataType 2:shape:Shape",
    "Variant": "1:type_name:string 2:metadata:bytes 3:tensors:Tensor*",
    # Functions
    "Library": "1:function:FunctionDef* 2:gradient:Gradient* 3:registered_gradients:RegisteredGradient*",
    "FunctionDef": """1:signature:OpDef 3:node_def:NodeDef* 4:ret:string>string 5:attr:string>AttrValue
        6:control_ret:string>string 7:arg_attr:uint32>ArgumentAttrs 8:resource_arg_unique_id:uint32>uint32""",
    "ArgumentAttrs": "1:attr:string>AttrValue",
    "OpDef": """1:name:string 2:input_arg:Argument* 3:output_arg:Argument* 4:attr:AttrDef* 5:summary:string
        6:description:string 8:deprecation:Deprecation 16:is_aggregate:bool 17:is_stateful:bool 18:is_commutative:bool
        19:allows_uninitialized_input:bool 20:control_output:string* 21:is_distributed_communication:bool""",
    "Argument": """1:name:string 2:description:string 3:type:DataType 4:type_attr:string 5:number_attr:string
        6:type_list_attr:string 7:handle_data:TypedShape* 16:is_ref:bool 17:experimental_full_type:FullType""",
    "AttrDef": """1:name:string 2:type:string 3:default_value:AttrValue 4:description:string 5:has_minimum:bool
        6:minimum:int64 7:allowed_values:AttrValue""",
    # Parts of a graph that are accepted and never read
    "Deprecation": "1:version:int32 2:explanation:string",
    "Gradient": "1:function_name:string 2:gradient_func:string",
    "RegisteredGradient": "1:gradient_func:string 2:registered_op_type:string",
    "FullType": "1:type_id:FullTypeId 2:args:FullType* 3:s:string 4:i:int64",
    "NodeDebugInfo": "1:original_node_names:string* 2:original_func_names:string*",
    "GraphDebugInfo": """1:files:bytes* 2:traces:string>Trace 4:frames_by_id:fixed64>Frame
        5:name_to_trace_id:string>fixed64 6:traces_by_id:fixed64>Trace""",
    "Trace": "1:file_line_cols:Frame* 2:frame_id:fixed64*",
    "Frame": "1:file_index:int32 2:line:int32 3:col:int32 4:func:bytes 5:code:bytes",
    # SavedModel and .meta
    "SavedModel": "1:saved_model_schema_version:int64 2:meta_graphs:MetaGraphDef*",
    "MetaGraphDef": """1:meta_info_def:MetaInfo 2:graph_def:GraphDef 3:saver_def:Saver
        4:collection_def:string>Collection 5:signature_def:string>SignatureDef 6:asset_file_def:Asset*
        7:object_graph_def:ObjectGraph""",
    "MetaInfo": "4:tags:string*",
    "Saver": "3:restore_op_name:string",
    "Collection": "1:node_list:Names 5:any_list:PackedList",
    "Names": "1:value:string*",
    "PackedList": "1:value:Packed*",
    "Packed": "1:type_url:string 2:value:bytes",
    "SignatureDef": "1:inputs:string>Endpoint 2:outputs:string>Endpoint",
    "Endpoint": "1:name:string 4:coo_sparse:SparseEndpoint 5:composite_tensor:CompositeEndpoint",
    "SparseEndpoint": "1:values_tensor_name:string 2:indices_tensor_name:string 3:dense_shape_tensor_name:string",
    "CompositeEndpoint": "2:components:Endpoint*",
    "Asset": "1:tensor_info:Endpoint 2:filename:string",
    "ObjectGraph": "2:concrete_functions:string>ConcreteFunction",
    "ConcreteFunction": "3:canonicalized_input_signature:Structure",
    "Structure": """33:tensor_spec_value:TensorSpec? 35:bounded_tensor_spec_value:TensorSpec?
        51:list_value:StructureList? 52:tuple_value:StructureList? 53:dict_value:StructureDict?
        54:named_tuple_value:NamedTuple?""",
    "TensorSpec": "1:name:string",
    "StructureList": "1:values:Structure*",
    "StructureDict": "1:fields:string>Structure",
    "NamedTuple": "2:values:NamedTupleField*",
    "NamedTupleField": "2:value:Structure",
    # Checkpoints
    "CheckpointState": "1:model_checkpoint_path:string",
    "BundleHeader": "1:num_shards:int32 2:endianness:int32",
    "BundleEntry": """1:dtype:DataType 2:shape:Shape 3:shard_id:int32 4:offset:int64 5:size:int64 6:crc32c:fixed32
        7:slices:Slice*""",
    "Slice": "1:extent:Extent*",
    "Extent": "1:start:int64 2:length:int64?",
    "SavedSlices": "1:meta:SavedMetadata 2:data:SavedSlice",
    "SavedMetadata": "1:tensor:SavedTensor*",
    "SavedTensor": "1:name:string 2:shape:Shape 3:type:DataType 4:slice:Slice*",
    "SavedSlice": "1:name:string 2:slice:Slice 3:data:Tensor",
}

_PACKAGE = "tfparser"
_Field = descriptor_pb2.FieldDescriptorProto


def get_message_class(name: str) -> Any:
    return message_factory.GetMessageClass(_get_descriptor_pool().FindMessageTypeByName(f"{_PACKAGE}.{name}"))


@cache
def _get_descriptor_pool() -> descriptor_pool.DescriptorPool:
    file = descriptor_pb2.FileDescriptorProto(name="tfparser.proto", package=_PACKAGE, syntax="proto3")
    for name, values in _ENUMS.items():
        enum = file.enum_type.add(name=name)
        for label, number in values.items():
            enum.value.add(name=label, number=number)
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for field in fields.split():
            field_number, label, kind = field.split(":")
            _add_field(message, int(field_number), label, kind)
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    return pool


def _add_field(message: descriptor_pb2.DescriptorProto, number: int, name: str, kind: str) -> None:
    if ">" in kind:
        key, value = kind.split(">")
        entry = message.nested_type.add(name=name.title().replace("_", "") + "Entry")
        entry.options.map_entry = True
        _add_field(entry, 1, "key", key)
        _add_field(entry, 2, "value", value)
        kind = f"{message.name}.{entry.name}*"
    field = message.field.add(name=name, number=number)
    field.label = _Field.LABEL_REPEATED if kind.endswith("*") else _Field.LABEL_OPTIONAL
    if kind.endswith("?"):
        if not message.oneof_decl:
            message.oneof_decl.add(name="kind")
        field.oneof_index = 0
    kind = kind.rstrip("*?")
    if kind.islower():
        field.type = getattr(_Field, f"TYPE_{kind.upper()}")
    else:
        field.type = _Field.TYPE_ENUM if kind in _ENUMS else _Field.TYPE_MESSAGE
        field.type_name = f".{_PACKAGE}.{kind}"
